"""Outside the config classes that declare it, no file of verl names `freeze_vision_tower`. Needs verl."""

from importlib.metadata import files

sources = [file for file in files("verl") or () if file.suffix == ".py"]
named = [file for file in sources if "freeze_vision_tower" in file.read_text()]
readers = [str(file) for file in named if "config" not in file.parts]
print(f"of {len(sources)} files, {len(named)} name it, and these are no config classes: {readers}")
raise SystemExit(not readers)
