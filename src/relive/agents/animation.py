"""Frames to a GIF or an MP4. Each is written as it comes, so a long film takes no more memory."""

import itertools
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import GifImagePlugin, Image, ImageChops

from relive.base.errors import ReliveError, UsageError, import_extra
from relive.base.files import SIGNATURE, PathLike, atomic_write
from relive.base.nested import Array

_SLOWEST, _FASTEST = 0.1, 1000
# A GIF counts time in hundredths of a second, and browsers slow down frames that last just one.
_SHORTEST_DELAY, _LONGEST_DELAY = 2, 65_535
_GIF_INFO = {"loop": 0, "comment": SIGNATURE.encode()}


def require_format(path: PathLike) -> None:
    """Refuse a file that `animation` could not write, before any work is spent on its frames."""
    suffix = Path(path).suffix.lower()
    if suffix not in (".gif", ".mp4"):
        raise UsageError(f"The name of a recording must end in .gif or .mp4, not {path}.")
    if suffix == ".mp4":
        import_extra("imageio_ffmpeg", "video")


@contextmanager
def animation(path: PathLike, fps: float) -> Iterator[Callable[[Array], None]]:
    """A function that adds a `[height, width, 3]` frame of bytes to the file.

    The file appears once the block has ended well. Every frame takes the size of the first.
    """
    require_format(path)
    if not _SLOWEST <= fps <= _FASTEST:
        raise UsageError(f"fps must be from {_SLOWEST} to {_FASTEST}, not {fps}.")
    target = Path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    encoder = _gif if target.suffix.lower() == ".gif" else _mp4
    size: tuple[int, int] | None = None

    with atomic_write(target) as file, encoder(file, fps) as encode:

        def add(frame: Array) -> None:
            nonlocal size
            image = _as_image(frame)
            size = size or image.size
            encode(image if image.size == size else image.resize(size))

        yield add
        if size is None:
            raise UsageError(f"There is no frame to write to {path}.")


def _as_image(frame: Array) -> Image.Image:
    pixels = np.asarray(frame)
    if pixels.ndim == 3 and pixels.shape[2] == 1:
        pixels = pixels[..., 0]
    is_picture = pixels.size and pixels.ndim >= 2 and pixels.shape[2:] in ((), (3,), (4,))
    if not is_picture or pixels.dtype.kind not in "iu" or pixels.min() < 0 or pixels.max() > 255:
        raise UsageError(
            "A frame must be a [height, width, 3] array of whole numbers from 0 to 255, "
            f"not {pixels.dtype} of shape {list(pixels.shape)}."
        )
    return Image.fromarray(pixels.astype(np.uint8, copy=False)).convert("RGB")


@contextmanager
def _gif(file: BinaryIO, fps: float) -> Iterator[Callable[[Image.Image], None]]:
    """Pillow's own `save_all` keeps every frame in memory, so this writes them one by one."""
    clock = (round(index * 100 / fps) for index in itertools.count())
    screen: Image.Image | None = None
    box, since = (0, 0, 0, 0), 0  # The part of `screen` that is not written yet, and its time.

    def write(image: Image.Image, until: int) -> None:
        patch = image.crop(box)
        exact = patch.getcolors(256) is not None
        patch = patch.quantize(
            256, Image.Quantize.MAXCOVERAGE if exact else Image.Quantize.FASTOCTREE
        )
        if file.tell() == 0:
            file.writelines(GifImagePlugin.getheader(patch.copy(), info=_GIF_INFO.copy())[0])
        delay = min(max(until - since, _SHORTEST_DELAY), _LONGEST_DELAY)
        options = {"duration": 10 * delay, "disposal": 1, "include_color_table": True}
        file.writelines(GifImagePlugin.getdata(patch, box[:2], **options))

    def encode(image: Image.Image) -> None:
        nonlocal screen, box, since
        now = next(clock)
        if screen is None:
            screen, box = image, (0, 0, *image.size)
        elif changed := ImageChops.difference(image, screen).getbbox():
            if now - since >= _SHORTEST_DELAY:
                write(screen, now)
                box, since = changed, now
            else:  # Too brief to be shown: this frame takes the place of the last.
                box = (*map(min, box[:2], changed[:2]), *map(max, box[2:], changed[2:]))  # type: ignore[assignment]
            screen = image

    yield encode
    if screen is not None:
        write(screen, next(clock))
    file.write(b";")


@contextmanager
def _mp4(file: BinaryIO, fps: float) -> Iterator[Callable[[Image.Image], None]]:
    """H.264, as browsers play it. ffmpeg needs a file of its own, which it can seek in."""
    ffmpeg = import_extra("imageio_ffmpeg", "video")
    command = [ffmpeg.get_ffmpeg_exe(), "-loglevel", "error", "-f", "image2pipe", "-c:v", "ppm"]
    command += ["-framerate", str(fps), "-i", "-", "-vf", "pad=ceil(iw/2)*2:ceil(ih/2)*2"]
    command += ["-c:v", "libx264", "-preset", "veryfast", "-crf", "18", "-pix_fmt", "yuv420p"]
    with tempfile.TemporaryDirectory() as folder:
        film = Path(folder, "film.mp4")
        command += ["-metadata:s:v", f"handler_name={SIGNATURE}"]  # Before the index of frames.
        command += ["-movflags", "+faststart", str(film)]
        with subprocess.Popen(command, stdin=subprocess.PIPE) as process:
            pipe = process.stdin
            assert pipe is not None
            yield lambda image: pipe.writelines([b"P6 %d %d 255\n" % image.size, image.tobytes()])
        if process.returncode:
            raise ReliveError(f"ffmpeg failed with status {process.returncode}.")
        with film.open("rb") as finished:
            shutil.copyfileobj(finished, file)
