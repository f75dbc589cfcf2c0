"""A later version of a workflow, where a replay's processes can import it."""

from apps.workflows import HIRE, Act, Thing

from sagalab.coordinator import Flow


class GreetingNewcomers(Act, version=2):
    async def run(self, flow: Flow) -> str:
        if flow.version >= 2:
            await flow.step("flowers", HIRE, Thing(name="flowers"))
        return await Act.run(self, flow)
