# This task compares finished runs. It prints a table, and writes `report.html` and `results.csv`.

_target_: stepgraph.pipelines.tasks.report.Report
# These run or sweep folders are compared. Give a path, a pattern, or several with commas between.
runs: null
# The others are compared with the run in this folder. `null` is the run with the most exact strategy.
baseline: null
