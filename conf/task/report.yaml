# Compare finished runs: a table, report.html and results.csv.
_target_: stepgraph.pipelines.tasks.report.Report
runs: null # run or sweep folders: a path, a pattern, or several with commas between
baseline: null # a run's folder; null: the run with the most exact strategy
