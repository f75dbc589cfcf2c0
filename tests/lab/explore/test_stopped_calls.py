"""An inquiry meets a call that is under way: it is fenced, abandoned, or succeeds first."""

from sagalab.coordinator.sagas.purchase import Purchase
from sagalab.lab.explore import explore, participant_model
from sagalab.lab.explore.participant_model import ParticipantModel, Reaction
from sagalab.services.protocol.admission import ActionState, Admission


def test_a_call_can_be_fenced_or_abandoned_or_succeed_from_one_state(monkeypatch):
    reactions, choices = {}, ParticipantModel.choices

    def noting(model, state, bit):
        found = choices(model, state, bit)
        action = model._network.triggers[bit].operation_id
        reactions.setdefault((state, action), set()).update(one.reaction for one in found)
        return found

    monkeypatch.setattr(ParticipantModel, "choices", noting)
    explore(Purchase).check()
    race = {Reaction.FENCES_CALL, Reaction.ABANDONS, Reaction.SUCCEEDS}
    assert any(race <= found for found in reactions.values())


def test_a_rule_that_abandons_a_call_after_its_success_is_found_out(monkeypatch):
    admissions = participant_model._admissions

    def too_late(trigger, records):
        record = records.get(trigger.operation_id)
        if trigger.type == "inquire" and record and record.action is ActionState.SUCCEEDED:
            return [Admission.ABANDON]
        return admissions(trigger, records)

    monkeypatch.setattr(participant_model, "_admissions", too_late)
    assert explore(Purchase, reductions=[]).violations
