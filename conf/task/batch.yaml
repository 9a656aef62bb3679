# This task makes a data set, with a file for each row of a table. If it stops, the same command resumes it.

_target_: stepgraph.pipelines.tasks.batch.MakeDataSet
# The table is CSV, JSON Lines, Parquet, or a text file with a row on each line. It has the column `text`, and may have
# `id`, `split` and any key of a request.
requests_file: null
# The data set goes into this folder. `null` is `data_set` in the run's folder. In a sweep, each job's is in the job's
# own folder.
output_dir: null
# The files are `wav`, `flac`, `mp3`, `opus`, `ogg` or `m4a`. `pipeline=lm` writes `.txt` files instead. The `output.*`
# keys set each file's rate, bitrate, speed and loudness.
format: wav
# A row of speech that is cut, loops or has wrong words is generated up to this many times, each with another seed.
attempts: 3
# This Whisper, a hub id or a folder, checks the words of every row, those of earlier runs included.
asr: null
# A row is retried if Whisper hears more than this share of its words wrong. One wrong word is always allowed.
max_word_error_rate: 0.25
# `refuse` stops before any work if a row can't be made. `skip` lists such rows in `failures.jsonl`, and makes the
# others.
bad_rows: refuse
# `true` deletes the stored rows that this table does not have, and files in other formats.
prune: false
# `local` runs in this process. `ray` runs on Ray Data, with an actor for each GPU.
engine: local
# Ray joins the cluster at this address, and `auto` finds a running one. `null` is the variable `RAY_ADDRESS`, or else a
# new cluster on this machine.
ray_address: null
# Ray runs this many actors. `null` is one for each GPU, or 1 on a CPU.
actors: null
