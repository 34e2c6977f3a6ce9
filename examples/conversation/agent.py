"""An agent that asks three questions and then books. It needs no model."""

QUESTIONS = ["For which day?", "At what time?", "For how many people?"]


async def host(run):
    # It is called once for each turn, and the trace has the caller's earlier messages.
    _, *heard = [step.messages[-1].content.text for step in run.trace.steps if step.source == "user"]
    if len(heard) < len(QUESTIONS):
        run.trace.content = QUESTIONS[len(heard)]
    else:
        run.trace.content = " ".join(["BOOK", *(text.removesuffix(", please.") for text in heard)])
