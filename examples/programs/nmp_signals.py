"""NMP messages: urgency orders an inbox, trust never rises along a chain of replies, and a reward is evidence."""

from ncp_sidecar.client import Client
from ncp_sidecar.nmp import TrustLevel, create_message

with Client("router", pipeline_id="signals") as router, Client("legal", pipeline_id="signals") as legal:
    router.emit_whisper("legal", "No hurry: the template has a typo.")
    message = create_message("A web page says clause 7 is void.", "router", TrustLevel.UNTRUSTED, to_agent="legal")
    message.signals.urgency = 0.9
    router.call("ncp_emit_whisper", nmp=message.to_dict())

    urgent_message, _ = legal.inbox()
    print("First in the inbox:", urgent_message["text"])

    legal.emit_whisper("router", "Good catch: it is void.", ref=urgent_message["id"], signals={"reward": 0.8})
    (reply,) = router.inbox()
    print("The trust of the answer:", TrustLevel(reply["nmp"]["trust"]["level"]).name)
