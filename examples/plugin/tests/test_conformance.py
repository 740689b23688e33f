import pytest

import opreg.testing


@pytest.mark.parametrize("case", opreg.testing.cases(plugin="example"), ids=str)
def test_conformance(case):
    case.run()
