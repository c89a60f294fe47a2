from pipeline.data.texts import TextTrack


def test_text_is_made_again_when_a_folders_weights_are_replaced(tmp_path):
    weights = tmp_path / "model.safetensors"
    weights.write_text("first")
    TextTrack(tmp_path, "caption", str(tmp_path)).write("video", [])
    assert TextTrack(tmp_path, "caption", str(tmp_path)).has("video")
    weights.write_text("another")
    assert not TextTrack(tmp_path, "caption", str(tmp_path)).has("video")
