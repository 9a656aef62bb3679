"""Write the generated pages into `docs/reference`."""

from .pages import REFERENCE, generated_pages

for name, text in generated_pages().items():
    (REFERENCE / name).write_text(text, encoding="utf-8", newline="\n")
    print(f"Wrote docs/reference/{name}.")
