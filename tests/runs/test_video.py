import json
from pathlib import Path

import imageio.v2 as imageio
import numpy as np
import pytest

import fnrl
from fnrl.cli import main
from tests.running import ROOT, tiny, train

FIXTURES = ROOT / "tests/fixtures/format-1"


@pytest.mark.parametrize("suite", ["host", "builtin"])
@pytest.mark.parametrize(
    ("kind", "host", "file"), [("recurrent", "gymnasium", "a.mp4"), ("team", "pettingzoo", "b.gif")]
)
def test_a_video_shows_the_episode_and_leaves_its_score_alone(kind, host, file, suite, capsys, monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    words = [
        "eval",
        str(FIXTURES / kind),
        f"env.suite={host if suite == 'host' else suite}",
        "eval.max_steps=6",
        "--json",
    ]
    assert main(words) == main([*words, "--video", file]) == 0
    plain, filmed = map(json.loads, capsys.readouterr().out.splitlines())
    frames = imageio.mimread(file)
    assert plain == filmed
    assert [path.name for path in Path().iterdir()] == [file]
    assert len(frames) in (6, 7)  # a GIF joins equal frames, and a particle's first step does not move it
    assert np.abs(frames[0][..., :3].astype(int) - frames[-1][..., :3]).max() > 100


def test_an_env_that_cannot_render_and_a_wrong_suffix_are_named():
    train(tiny(), {"train.steps": 2})
    for file, message in (("a.gif", "cannot be rendered"), ("a.avi", r"\.mp4 or \.gif")):
        with pytest.raises(fnrl.ConfigError, match=message):
            fnrl.evaluate("run", video=file)
    assert [path.name for path in Path().iterdir()] == ["run"]
