"""The ways of judging results. To add one, subclass `Evidence` in a file here, and list it."""

from bot.diagnose.evidence import Evidence
from bot.diagnose.judges import differences, failures, losses

JUDGES: tuple[type[Evidence], ...] = (failures.FailingTest, differences.ChangedValue, losses.LostData)
