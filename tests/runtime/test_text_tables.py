from paddlekit.runtime.tables import GrowingTable


def test_later_parts_keep_the_columns_of_the_first():
    table = GrowingTable()
    first = table.lines([["image", "class", "score"], ["a.jpg", "triangle", 0.5]])
    later = [*table.lines([]), *table.lines([["b.jpg", "dot", 0.25]])]
    assert first[0].index("score") == first[1].index("0.5") == later[0].index("0.25")


def test_wide_characters_count_twice():
    assert GrowingTable().lines([["猫猫", 1], ["dog", 2]]) == ["猫猫  1", "dog   2"]
