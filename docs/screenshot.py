"""Makes viewer.png: checks a copy of the reference agent, and clicks from verdict to cause."""

import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import samecase

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT / "tests"))
from support.viewer import chromium, viewing  # noqa: E402

with TemporaryDirectory() as temporary:
    folder = Path(temporary, "suite")
    earlier = shutil.ignore_patterns(".samecase", ".venv")
    shutil.copytree(ROOT / "examples/intent-routing", folder, ignore=earlier)
    samecase.Suite(folder / "samecase.toml").check()
    with viewing(folder) as address, chromium() as browser:
        page = browser.new_page(viewport={"width": 1200, "height": 2000})
        page.goto(address)
        page.locator("a.verdict").click()
        page.locator("a.case").first.click()
        page.wait_for_load_state()
        sides, step = (
            page.locator(name).first.bounding_box() for name in (".sides", ".step:has(.parting)")
        )
        area = sides | {"height": step["y"] + step["height"] - sides["y"]}
        page.screenshot(path=ROOT / "docs/viewer.png", clip=area)
