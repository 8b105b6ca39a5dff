import jaxmed


def test_aomic_brain_is_the_published_table():
    samples, brain = jaxmed.datasets.aomic_brain()
    assert samples.shape == (226, 12) and brain.shape == (226, 637)
    assert samples.index.equals(brain.index) and samples.index.is_unique
    assert samples.isna().sum().sum() == 9 and brain.notna().all().all()
    assert (brain == 0).all().sum() == 4
    assert samples.loc["sub-0001", ["sex", "age", "neo_n"]].tolist() == ["male", 25.5, 23]
