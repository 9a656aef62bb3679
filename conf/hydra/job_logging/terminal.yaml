# Warnings go to standard error. A run's record is its result.json, so there is no log file.
version: 1
formatters:
  plain:
    format: "warning: %(message)s"
handlers:
  terminal:
    class: logging.StreamHandler
    formatter: plain
    stream: ext://sys.stderr
root:
  level: WARNING
  handlers: [terminal]
disable_existing_loggers: false
