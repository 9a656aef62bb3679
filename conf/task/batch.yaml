# Make a data set from a table of requests. Run again into the same folder, it goes on where it stopped.
_target_: stepgraph.pipelines.tasks.batch.MakeDataSet
requests_file: null # CSV, JSONL or Parquet, with `text`, and optionally `id`, `split` and any field of a request
output_dir: null # null: data_set, in the run's folder
format: wav # wav, flac, mp3, opus, ogg, m4a
attempts: 3 # for a row of speech that is cut, loops or has wrong words, each with another seed
asr: null # a Whisper, as a hub id or a folder, that listens to every row, also those of earlier runs
max_word_error_rate: 0.25 # of a row, in what that hears
bad_rows: refuse # skip: list the rows that can't be made in failures.jsonl, and make the others
prune: false # true deletes the stored rows that this table does not have
engine: local # local, ray
ray_address: null # of a running cluster, or auto; null: RAY_ADDRESS, or else a new one on this machine
actors: null # under ray; null: one for each GPU, or 1
