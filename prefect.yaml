# Deployments for a Prefect server of your own. docs/unattended.md says how to use them.
name: seqloom

pull:
  - prefect.deployments.steps.set_working_directory:
      directory: "{{ $SEQLOOM_PROJECT }}" # where relative paths and the default home start; read when you deploy

definitions:
  pool: &pool
    name: seqloom
    job_variables:
      command: python -P -m prefect.engine # the worker's own environment, whatever project the folder holds
  one_at_a_time: &one_at_a_time
    limit: 1
    collision_strategy: CANCEL_NEW # after downtime, one of the missed runs is made

deployments:
  - name: retrain
    description: Retrains on the folder `corpus` every night, and promotes a better model.
    entrypoint: seqloom.flows.training.train
    parameters:
      config:
        name: tagger
        source: [corpus]
        keep: 10
    work_pool: *pool
    concurrency_limit: *one_at_a_time
    schedules:
      - { slug: nightly, cron: "0 3 * * *", timezone: UTC }

  - name: sweep
    description: Searches the CRF's settings. The best model meets the champion as any other does.
    entrypoint: seqloom.flows.training.train
    parameters:
      config:
        name: tagger
        source: [corpus]
        models: [crf]
        sweep:
          trials: 20
          space:
            crf.learning_rate: ["0.03..1 log"]
            crf.dropout: ["0..0.5"]
    work_pool: *pool
    concurrency_limit: *one_at_a_time

  - name: apply
    description: Tags the folder `inbox` with the champion every hour.
    entrypoint: seqloom.flows.applying.apply
    parameters:
      config:
        model: tagger@champion
        source: [inbox]
        out: tagged
    work_pool: *pool
    concurrency_limit: *one_at_a_time
    schedules:
      - { slug: hourly, cron: "30 * * * *", timezone: UTC }
