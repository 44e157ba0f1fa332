"""Integrations with Hugging Face's `Trainer`, accelerate, Lightning and torchtitan.

Each integration calls `f8c.convert`, and saves every rank's amax histories (the scaling state) in
the trainer's checkpoints. Each submodule imports the package that it is named after.
"""
