from shop.text import clean


def test_clean_joins_lines():
    assert clean("a\n b") == "a b"
