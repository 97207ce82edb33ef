"""Picture the melanoma app as docs/app.png: python tools/picture_app.py DEMO_RUN. It needs chromium on the PATH."""

import io
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image
from playwright.sync_api import sync_playwright

from medai_nb.demo.lesions import paint_lesion

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


def photograph(address: str) -> Image.Image:
    """The filled-in form on a phone's screen, and beside it the answer."""
    lesion = io.BytesIO()
    Image.fromarray(paint_lesion("melanoma", 2, np.random.default_rng(4))).save(lesion, "jpeg", quality=95)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        page = browser.new_page(viewport={"width": 400, "height": 740})
        page.goto(address)
        page.select_option("[name=skin_type]", "2")
        page.fill("[name=age]", "70")
        page.select_option("[name=site]", "torso")
        page.set_input_files("#photo", {"name": "spot.jpg", "mimeType": "image/jpeg", "buffer": lesion.getvalue()})
        page.click("#check")
        page.click("#explain")
        page.wait_for_selector("#explanation")
        form, answer = (Image.open(io.BytesIO(page.locator(part).screenshot())) for part in ("#form", "#result"))
    both = Image.new("RGB", (form.width + 40 + answer.width, max(form.height, answer.height)), "white")
    both.paste(form)
    both.paste(answer, (form.width + 40, 0))
    return both


command = [sys.executable, "-m", "medai_nb.cli", "serve", sys.argv[1], "--port", "0"]
with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
    try:
        address = re.search(r"http://127\.0\.0\.1:\d+", server.stdout.readline())[0]
        photograph(address).save(Path(__file__).parents[1] / "docs" / "app.png", optimize=True)
    finally:
        server.terminate()
