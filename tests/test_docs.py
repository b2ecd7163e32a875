"""Executes the `sh` and `python` blocks of the docs. A block that cannot run locally is fenced as `shell`."""

import re
import shlex
import shutil
from pathlib import Path

import cv2
import pytest

import facetrack
from examples.scenes import Actor, Scene, Shot
from facetrack.cli import app
from tests.exports.outputs import is_masked, read_luma

ROOT_DIRECTORY = Path(__file__).parent.parent
PAGES = [ROOT_DIRECTORY / "README.md", *sorted((ROOT_DIRECTORY / "docs").rglob("*.md"))]
REDACTION_PAGE = ROOT_DIRECTORY / "docs/guides/redaction.md"
SCENES = {
    name: Scene([Shot(6, [Actor(x={0: 0.45, 6: 0.55}, height=0.5, look=look)])]) for look, name in enumerate("ab")
}
VIDEO_SIZE, FPS = (320, 240), 10
FENCED_BLOCK = re.compile(
    r"(?:`(?P<file_name>[\w./-]+\.\w+)`:\n\n)?^```(?P<language>\w*)\n(?P<code>.*?)^```", re.S | re.M
)


def get_page_id(page):
    return str(page.relative_to(ROOT_DIRECTORY))


def has_examples(page):
    return any(block["language"] in ("sh", "python") for block in FENCED_BLOCK.finditer(page.read_text()))


def run_command(line, capfd):
    """Run one `facetrack` command, and check that it succeeds and that a query returns a row."""
    command, _, redirect_path = line.partition(" > ")
    arguments = shlex.split(command.removeprefix("uv run "), comments=True)
    if arguments[:1] != ["facetrack"]:
        assert not arguments or arguments[0] in ("pytest", "pip", "uv", "python"), f"cannot execute {line!r}"
        return
    capfd.readouterr()
    assert not app(arguments[1:], standalone_mode=False), line
    output = capfd.readouterr().out
    if arguments[1] == "query":
        assert len(output.splitlines()) > 1, line
    if redirect_path:
        Path(redirect_path.split()[0]).write_text(output)


def run_page(page, capfd):
    namespace = {}
    for block in FENCED_BLOCK.finditer(page.read_text()):
        if block["language"] == "python":
            exec(block["code"], namespace)
        elif block["language"] == "sh":
            for line in block["code"].replace("\\\n", "").splitlines():
                run_command(line, capfd)
        elif block["file_name"]:
            Path(block["file_name"]).write_text(block["code"])


@pytest.fixture(scope="module")
def sample_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("samples")
    for name in ("examples", "jobs"):
        shutil.copytree(ROOT_DIRECTORY / name, directory / name)
    for name in ("videos", "photos"):
        (directory / name).mkdir()
    for name, scene in SCENES.items():
        scene.write(directory / f"videos/{name}.mp4", VIDEO_SIZE, fps=FPS, truth=False, sound=True)
    cv2.imwrite(directory / "photos/Ada.jpg", SCENES["b"].image(0))
    return directory


@pytest.fixture
def working_directory(sample_directory, tmp_path, monkeypatch, local_ray):
    monkeypatch.chdir(shutil.copytree(sample_directory, tmp_path / "work"))


@pytest.mark.parametrize(
    "page", [page for page in PAGES[1:] if has_examples(page) and page != REDACTION_PAGE], ids=get_page_id
)
def test_examples_of_a_page_succeed(page, working_directory, capfd):
    run_page(page, capfd)


def test_readme_finds_the_tracks_of_the_examples(working_directory, capfd):
    run_page(PAGES[0], capfd)
    assert facetrack.open("out").videos["track_count"].to_pylist() == [3, 2, 1]
    assert len(list(Path("overlays").glob("*.mp4"))) == 3


def test_the_redaction_guide_masks_every_face_but_the_kept_one(working_directory, capfd):
    run_page(REDACTION_PAGE, capfd)
    for name, scene in SCENES.items():
        images = read_luma(f"study/exports/redacted/{name}.redacted.mp4")
        for time_s, image in zip(scene.times(FPS), images, strict=True):
            assert is_masked(image, scene.truth(time_s, VIDEO_SIZE)[0].box)
    corrected_image = read_luma("public/a.redacted.mp4")[FPS]
    assert not is_masked(corrected_image, SCENES["a"].truth(1, VIDEO_SIZE)[0].box)
    assert is_masked(corrected_image, (22, 12, 56, 76))


@pytest.mark.parametrize("page", PAGES, ids=get_page_id)
def test_relative_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
