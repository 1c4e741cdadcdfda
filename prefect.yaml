# Deployments for a Prefect server of your own. docs/running.md says how to use them.
name: seqloom

pull:
  - prefect.deployments.steps.set_working_directory:
      directory: "{{ $SEQLOOM_PROJECT }}" # where relative paths and the default home start; read when you deploy

deployments:
  - name: retrain
    description: Retrains on the folder `corpus` every night. Only what has changed is computed again.
    entrypoint: seqloom.flows.training.train
    parameters:
      config:
        source: [corpus]
    work_pool:
      name: seqloom
    concurrency_limit:
      limit: 1
      collision_strategy: CANCEL_NEW
    schedules:
      - slug: nightly
        cron: "0 3 * * *"
        timezone: UTC
