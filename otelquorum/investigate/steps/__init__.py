"""The steps of an investigation, which `pipeline.py` lists."""
