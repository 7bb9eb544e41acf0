"""Outside the config classes that declare it, no file of verl names `freeze_vision_tower`. Needs verl."""

from pathlib import Path

import verl

package = Path(verl.__file__).parent
sources = list(package.rglob("*.py"))
named = [file for file in sources if "freeze_vision_tower" in file.read_text()]
readers = [file.name for file in named if "config" not in file.relative_to(package).parts]
print(f"of {len(sources)} files, {len(named)} name it, and these are no config classes: {readers}")
raise SystemExit(not readers)
