import lit_dppo


def test_every_public_name_can_be_imported():
    assert {"PPO", "RolloutData", "train"} <= set(lit_dppo.__all__)
    for name in lit_dppo.__all__:
        assert getattr(lit_dppo, name).__name__ == name
