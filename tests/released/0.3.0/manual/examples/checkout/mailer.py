"""Mail. It is only written to a table, so that the example sends nothing to anybody."""

from sagalab.services import Call, Effect, LedgerView, Participant

from .contracts import MAIL, Mail

SCHEMA = "CREATE TABLE mails (operation_id TEXT, recipient TEXT);"

mailer = Participant("mailer", sqlite=[SCHEMA], options=[])


@mailer.action(MAIL)
def send(mail: Mail, call: Call) -> None:
    call.tx.execute("INSERT INTO mails VALUES (?, ?)", (call.operation_id, mail.to))


@mailer.ledger
def mails(view: LedgerView) -> list[Effect]:
    return [Effect(*row) for row in view.tx.execute("SELECT operation_id, 'mail' FROM mails")]
