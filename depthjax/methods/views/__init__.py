"""Views: the array representations of a clip that methods combine into model inputs."""
