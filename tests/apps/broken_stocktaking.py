"""The stocktaking with a bug in its function that only sagas of 30 steps meet."""

import workflows

from sagalab.coordinator import Flow


class Stocktaking(workflows.Stocktaking):
    async def run(self, flow: Flow) -> int:
        count = await super().run(flow)
        assert count != 30, "thirty is too round"
        await flow.step("seal", workflows.HIRE, workflows.Thing())
        return count


class Mended(workflows.Stocktaking):
    async def run(self, flow: Flow) -> int:
        count = await super().run(flow)
        await flow.step("seal", workflows.HIRE, workflows.Thing())
        return count


app, mended = [Stocktaking, workflows.hall], [Mended, workflows.hall]
