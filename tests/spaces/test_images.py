import numpy as np
import pytest
import torch
from gymnasium import spaces

from safeimitate import ImageEncoder
from safeimitate.spaces import Sensors, fit_encoders, infer_observation_space

PLACES = np.random.default_rng(0).integers(0, 21, (120, 2, 2))
RED, BLUE = (250, 60, 40), (40, 60, 130)


def scenes(places=PLACES):
    """Two squares on a plain ground."""
    images = np.full((len(places), 24, 24, 3), 20, np.uint8)
    for image, pair in zip(images, places, strict=True):
        for (row, column), colour in zip(pair, (RED, BLUE), strict=True):
            image[row : row + 3, column : column + 3] = colour
    return images


LAYOUTS = {
    "channels last": lambda x: x,
    "channels first": lambda x: x.transpose(0, 3, 1, 2),
    "floats": lambda x: x / 127.5 - 1,
    "grey": lambda x: x[..., 0] // 2 + x[..., 2] // 8,
    "grey with an axis": lambda x: x[..., :1] // 2 + x[..., 2:] // 8,
    "stack": lambda x: np.stack([np.roll(x, 1, 0), x], 1),
    "stack, channels first": lambda x: np.stack([np.roll(x, 1, 0), x], 1).transpose(0, 1, 4, 2, 3),
    "stack in the channels": lambda x: np.concatenate([np.roll(x, 1, 0), x], 3),
    "large": lambda x: x.repeat(3, 1).repeat(6, 2),
    "noisy": lambda x: x + np.random.default_rng(1).normal(0, 3, x.shape),
}


@pytest.fixture(scope="module")
def encoder():
    return ImageEncoder().fit(scenes())


@pytest.mark.parametrize("layout", LAYOUTS)
def test_both_objects_are_located_and_a_third_stands_out(layout):
    images = LAYOUTS[layout](scenes())
    encoder = ImageEncoder().fit(images)
    features = encoder(images)
    assert features.shape == (120, len(encoder.feature_names))
    apart = np.abs(PLACES[:, 0] - PLACES[:, 1]).max(axis=1) > 4
    for coordinate in PLACES[apart].reshape(-1, 4).T:
        varying = features[apart][:, features[apart].std(axis=0) > 1e-9]
        assert np.abs(np.corrcoef(coordinate, varying.T)[0, 1:]).max() > 0.98
    novel = scenes()
    novel[:, 10:14, 10:14] = (180, 250, 180)
    beyond = encoder(LAYOUTS[layout](novel)) > features.max(axis=0) + 0.5 * features.std(axis=0) + 1e-6
    assert beyond.any(axis=1).mean() > 0.9


def test_a_stack_gives_the_motion():
    frames = scenes(np.array([[[2, 2], [18, 18]], [[2, 5], [18, 18]]]))
    encoder = ImageEncoder().fit(LAYOUTS["stack"](scenes()))
    found = dict(zip(encoder.feature_names, encoder(frames[None])[0], strict=True))
    assert found["colour 0 x, change 1"] == pytest.approx(2 * 3 / 24) and found["colour 1 x, change 1"] == 0


def test_batches_equal_single_images_and_broken_pixels_show(encoder):
    images = scenes()[:5].astype(float)
    assert np.array_equal(encoder(images), np.concatenate([encoder(image[None]) for image in images]))
    images[[1, 2, 3], -1, -1, 0] = np.nan, -np.inf, 1e300
    assert np.isnan(encoder(images)).mean(axis=1).tolist() == [0, 1, 1, 1, 0]
    assert encoder(images[:0]).shape == (0, len(encoder.feature_names))


def test_a_scene_that_never_changes_still_shows_a_newcomer():
    encoder = ImageEncoder().fit(np.full((5, 24, 24, 3), 20, np.uint8))
    assert encoder(scenes()[:1])[0, -2] > 0 == encoder(np.full((1, 24, 24, 3), 20))[0, -2]


def test_arrays_restore_it_and_damage_is_refused(encoder):
    arrays = encoder.to_arrays()
    assert np.array_equal(ImageEncoder.from_arrays(arrays)(scenes()), encoder(scenes()))
    damages = [{"shape": np.array([10**6, 10**6])}, {"shape": np.array([24, 25, 3])}, {"levels": np.zeros(2)}]
    for name, array in arrays.items():
        damages += [{name: array[..., 1:]}, {name: array * np.nan}, {name: array[None]}]
    for damaged in [{}, *({**arrays, **damage} for damage in damages)]:
        with pytest.raises(ValueError, match="damaged"):
            ImageEncoder.from_arrays(damaged)


def test_mistakes_are_named(encoder):
    for call, message in [
        (lambda: ImageEncoder()(scenes()), "not fitted"),
        (lambda: ImageEncoder(colours=-1), "colours"),
        (lambda: ImageEncoder().fit([]), "batch of images"),
        (lambda: ImageEncoder().fit(scenes() * np.nan), "NaN"),
        (lambda: encoder(scenes()[0]), "shape"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_which_parts_get_an_encoder():
    def chosen(space, encoder=np.ravel):
        return list(fit_encoders(space, [], encoder, None))

    vector, grid, image = (
        spaces.Box(0, 1, (5,)),
        spaces.Box(0, 1, (4, 200)),
        spaces.Box(0, 255, (9, 9), np.uint8),
    )
    assert chosen(spaces.Dict(a=vector, b=grid, c=spaces.Tuple([image]))) == ["c/0"]
    assert chosen(spaces.Dict(a=vector, b=grid)) == ["b"]
    assert chosen(vector) == [""] and chosen(grid, None) == []
    for space in spaces.Dict(a=vector), spaces.Discrete(3):
        with pytest.raises(ValueError, match="no part for it"):
            chosen(space)
    with pytest.raises(ValueError, match="function or a torch module"):
        chosen(image, "resnet")


@pytest.mark.parametrize("kind", ["image", "table", "stack", "bytes"])
def test_floats_shaped_like_an_image_are_sensors_if_they_are_a_table_or_a_stack(kind):
    rng = np.random.default_rng(0)
    if kind == "image":
        frames = scenes()[..., 0] / 255
    elif kind == "stack":  # smooth along both sides, so only the shift gives it away
        readings = np.sin(0.05 * np.arange(143)[:, None] + 0.05 * np.arange(24))
        frames = np.array([readings[t : t + 24] for t in range(120)])
    else:
        frames = rng.integers(0, 255, (120, 24, 24)).astype(np.uint8 if kind == "bytes" else float)
    space, episodes = spaces.Box(0, 255, (24, 24), frames.dtype), np.split(frames, 12)
    assert bool(fit_encoders(space, episodes, None, rng)) == (kind in ("image", "bytes"))
    assert list(fit_encoders(space, episodes, np.ravel, rng)) == [""]


def test_a_torch_module_is_frozen_and_gets_scaled_floats():
    layer = torch.nn.Linear(24 * 24 * 3, 2)
    module = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Dropout(), layer)
    sensors = Sensors(spaces.Box(0, 255, (24, 24, 3), np.uint8), encoders={"": module})
    expected = layer(torch.tensor(scenes()[:3] / 255).float().flatten(1)).detach().numpy()
    layer.weight.data *= 2
    assert np.allclose(sensors.encode(scenes()[:3]), expected, atol=1e-5) and module.training


def test_an_encoder_may_give_half_precision():
    sensors = Sensors(spaces.Box(0, 1, (2, 2)), encoders={"": lambda x: torch.tensor(x[:, 0]).bfloat16()})
    assert sensors.encode([[[0.5, 1], [0, 0]]]).tolist() == [[0.5, 1]]


def test_an_encoder_cannot_hide_a_broken_pixel():
    sensors = Sensors(spaces.Box(0, 1, (2, 2)), encoders={"": lambda images: images[:, 0]})
    assert np.isnan(sensors.encode([[[0, 0], [0, np.nan]], [[0, 0], [0, 0]]])).tolist() == [[1, 1], [0, 0]]


@pytest.mark.parametrize("dtype", [float, np.uint8])
def test_a_stack_beside_a_camera_stays_sensors_even_if_it_starts_at_rest(dtype):
    time = np.arange(40).clip(12)[:, None]
    readings = (120 + 100 * np.sin(0.05 * time + 0.05 * np.arange(64))).astype(dtype)
    seen = {"camera": scenes()[:30], "lidar": np.array([readings[t : t + 8] for t in range(30)])}
    space = infer_observation_space([seen])
    for encoder in None, np.ravel:
        assert list(fit_encoders(space, [seen], encoder, np.random.default_rng(0))) == ["camera"]
