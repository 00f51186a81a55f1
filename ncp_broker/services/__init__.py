"""Use cases that span features. Operations, sync and import call them with typed inputs."""
