"""The examples in the README, the manual and `--help`."""

import contextlib
import re
import runpy
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
from parity_vectors import ParityVectors
from runs import run_training
from scan_files import encode_binary_stl, encode_textured_ply, write_arch_scan, write_file

from dentaljax.cli import main
from dentaljax.cli.arguments import parse_arguments
from dentaljax.config import override_settings
from dentaljax.pipeline.configs import load_config
from dentaljax.scans.synthetic import generate_jaw
from dentaljax.study.request import StudyRequest
from tfds_builders import build_dataset, iosseg, teeth3ds

ROOT = Path(__file__).parent.parent
COMMAND = re.compile(r"(?:^|&&) *(?:\w+=\S+ +)*(dentaljax|python run\.py) ([^\n&|>]*)", re.MULTILINE)
DIRECTORY_COPIES = {"predictions": "Teeth3DS", "DIR": "3D-IOSSeg", "labelled": "my_scans", "archive": "scans"}


def find_code_blocks(language, pattern=""):
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))):
        for number, code in enumerate(re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL), 1):
            if re.search(pattern, code):
                yield pytest.param(code, id=f"{page.stem}-{number}")


def parse_commands(code):
    """Yield the arguments of each command in `code`, as a shell splits them."""
    for program, rest in COMMAND.findall(code.replace("\\\n", " ").replace("NAME", "point_mae")):
        line = "printf '%s\\0' " + re.sub(r"\$\{?\w+\}?", "1", rest)
        argv = subprocess.check_output(["bash", "-fc", line], text=True).split("\0")[:-1]
        yield argv if program == "dentaljax" else ["train", *argv]


def validate_command(argv):
    arguments = parse_arguments(argv)
    if argv[0] == "study":
        StudyRequest.parse(arguments.name, arguments.preset, arguments.seeds, arguments.overrides)
    elif "config" in arguments:
        load_config(arguments.config, arguments.overrides)


def capture_help(argv, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([*argv, "--help"])
    return capsys.readouterr().out


def test_help_examples_of_every_command_are_valid(capsys):
    overview = capture_help([], capsys)
    names = re.findall(r"^    ([a-z-]+)\b", overview, re.MULTILINE)
    assert {"segment", "train", "import-torch"} < set(names)
    for text in (overview, *(capture_help([name], capsys) for name in names)):
        examples = list(parse_commands(re.split("examples?:", text)[1]))
        assert examples
        for argv in examples:
            validate_command(argv)


@pytest.mark.parametrize("code", list(find_code_blocks("sh", COMMAND)))
def test_manual_commands_are_valid(code):
    with contextlib.chdir(ROOT):
        for argv in parse_commands(code):
            validate_command(argv)


@pytest.fixture(scope="module")
def downloads(tmp_path_factory, quick_compiles):
    """Small versions of every file and directory that the examples name."""
    directory = tmp_path_factory.mktemp("downloads")
    with contextlib.chdir(directory):
        for seed, split in enumerate(["test", *["train"] * 6]):  # enough for one to be set aside for validation
            mesh, fdi = generate_jaw(600_000 + seed, "upper")  # braces need real crowns
            vertices, colours = mesh.apply_transform(iosseg.POSE.T).vertices, [iosseg.PALETTE[number] for number in fdi]
            write_file(
                Path(f"3D-IOSSeg/{split}/{seed:03}_U.ply"), encode_textured_ply(vertices, mesh.faces, colours=colours)
            )
        for seed, name in enumerate(["train/001_U", "train/002_U", "train/003_U", "test/004_U"]):
            write_arch_scan(Path(f"my_scans/{name}.obj"), 10 + seed)
            write_file(
                write_arch_scan(Path(f"my_braces/{name}.obj"), seed).with_suffix(".json"), {"face_labels": [0, 1] * 253}
            )
            write_arch_scan(Path(f"scans/{seed}.obj"), 20 + seed, jaw="")
            write_arch_scan(Path(f"Teeth3DS/P{seed}_upper.obj"), 30 + seed)
        write_arch_scan(Path("my_scans/validation/005_U.obj"), 15)
        for lists in teeth3ds.SPLIT_LISTS.values():
            for name, side in lists.items():
                write_file(Path("Teeth3DS", name), b"P3_upper" if side == "test" else b"P0_upper\nP1_upper\nP2_upper")
        shutil.copytree(build_dataset("teeth3ds", Path("Teeth3DS"), Path("datasets")), "teeth3ds", dirs_exist_ok=True)
        for name, source in DIRECTORY_COPIES.items():
            shutil.copytree(source, name)
        shutil.copytree(ROOT / "configs", "configs")
        write_file(Path("jaw.stl"), encode_binary_stl(generate_jaw(7, "lower")[0]))
        assert run_training("RUN") == 0
    return directory


@pytest.fixture
def sandbox(code, downloads, tmp_path, monkeypatch):
    """Give every preset the tiny preset's steps and, unless stored weights must fit, its network."""

    def run_path(path, run=runpy.run_path):
        contents = run(path)

        def get_config(preset):
            real, tiny = map(contents["get_config"], (preset, "tiny"))
            if "import-torch" in code:
                return override_settings(
                    replace(tiny, preset=preset, model=real.model), {"model.faces": 512, "model.patches": 16}
                )
            return replace(tiny, preset=preset, model=real.model if "init_from=shipped" in code else tiny.model)

        return contents | {"get_config": get_config}

    monkeypatch.setattr(runpy, "run_path", run_path)
    monkeypatch.chdir(shutil.copytree(downloads, tmp_path / "home"))
    if "import-torch" in code:
        torch = pytest.importorskip("torch", reason="needs the torch extra")
        tensors = ParityVectors(ROOT / "tests/parity/mae.json").generate_tensors()
        torch.save({"base_model": {key: torch.from_numpy(value) for key, value in tensors.items()}}, "pretrain.pth")
    if not re.search(r"dentaljax train|run\.py", code):  # it follows on from another example
        for workdir in set(re.findall(r"\bruns/[\w-]+", code)):
            shutil.copytree("RUN", workdir)


@pytest.mark.slow
@pytest.mark.parametrize("code", list(find_code_blocks("sh", COMMAND)))
def test_manual_commands_run(code, sandbox):
    for argv in parse_commands(re.sub(r"steps=\d+", "steps=4", code)):
        if argv[0] == "serve":  # it never returns; tests/server runs it
            continue
        if argv[0] == "study" and argv[1] != "dataset":
            argv += ["--preset=tiny", "--seeds=1", "--models=point_mae", "--patches=fine", "--mask-ratios=0.3"]
        assert main(argv) == 0, argv


@pytest.mark.slow
@pytest.mark.parametrize("code", list(find_code_blocks("python")))
def test_manual_python_examples_run(code, sandbox):
    exec(code, {"folder": build_dataset("scan_folder", Path("my_scans"), Path("datasets"))})
