# The private records have to be on the runner, so use one of your own.
name: Privacy audit
on: workflow_dispatch
jobs:
  audit:
    runs-on: self-hosted
    steps:
      - uses: actions/checkout@v4
        with:
          submodules: true  # ppaudit is one
          clean: false  # cleaning would delete the records and the model, which git doesn't track
      - uses: ./ppaudit
        with:
          model: model
      - run: ppaudit verify ppaudit-report/report.json model
