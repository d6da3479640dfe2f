# The settings of a MaxText run. What is left out has the default of MaxText's base.yml.
model_name: llama3-8b
max_target_length: 8192
per_device_batch_size: 4
