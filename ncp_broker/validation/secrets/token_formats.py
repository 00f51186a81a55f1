"""Scanner for the tokens whose format identifies them, whatever surrounds them."""

import re
import string
from collections.abc import Iterator

from ncp_broker.validation.secrets.findings import SecretFinding
from ncp_broker.validation.secrets.private_keys import PRIVATE_KEY_KIND
from ncp_broker.validation.secrets.randomness import has_long_hexadecimal_run, measure_randomness

# Each pattern gives the prefix and the minimum length. A finding extends to the end of the token's characters.
# A pattern must have no capturing group, because the index of the matched group identifies the kind. It is searched
# only within a run of `_RUN_CHARACTERS` of at least `_MIN_RUN_LENGTH`, so no other character can match.
_PATTERNS_BY_KIND = {
    "an Anthropic API key": r"sk-ant-[a-z]{2,8}\d\d-[\w-]{16}",
    "an OpenAI-style API key": r"sk-[\w-]{20}",
    "a Stripe key": r"[sr]k_(?:live|test|prod)_\w{20}|whsec_[\w+/]{24}",
    "an AWS access key": r"(?:AKIA|ASIA|ABIA|ACCA)[A-Z0-9]{16}\b",
    "an Amazon Bedrock API key": r"ABSK[\w+/]{60}|bedrock-api-key-[\w+/]{40}",
    "a GitHub token": r"gh[pousr]_\w{30}",
    "a fine-grained GitHub token": r"github_pat_\w{20}",
    "a GitLab token": r"gl(?:pat|ptt|rt|dt|ft|cbt|imt|agent|oas|soat|ffct)-[\w.-]{20}|GR1348941[\w-]{20}",
    "a Google API key": r"AIza[\w-]{35}|AQ\.Ab8[\w-]{30}",
    "a Google OAuth token": r"ya29\.[\w.-]{30}|GOCSPX-[\w-]{24}|1//0[\w-]{40}",
    "an Azure credential": r"[\w~.]{3}\dQ~[\w~.-]{31}|[A-Za-z0-9+/]{52}JQQJ99",
    "a Slack token": r"xox[abceprs](?:\.xox[bp])?-\d[\w-]{16}|xoxd-[\w%+/]{30}|xapp-\d{1,8}-[\w-]{20}",
    "a Slack webhook": r"hooks\.slack\.com/(?:services|workflows|triggers)/[\w/]{16,60}/\w{20}",
    "a Discord webhook": r"discord(?:app)?\.com/api/webhooks/\d{10,24}/[\w-]{40}",
    "a Discord bot token": r"[MNO][\w-]{23,27}\.[\w-]{6}\.[\w-]{27}",
    "a Telegram bot token": r"(?:bot)?\d{8,12}:AA[\w-]{32}",
    "a Hugging Face token": r"hf_[A-Za-z0-9]{30}|api_org_[A-Za-z]{34}",
    "an npm token": r"npm_[A-Za-z0-9]{36}",
    "a PyPI token": r"pypi-AgE[\w-]{40}",
    "a package registry's token": (
        r"rubygems_[a-f0-9]{48}|oy2[a-z0-9]{43}\b|cio[A-Za-z0-9]{32}\b|AKCp\w{60}|cmVmdGtu\w{40}"
    ),
    "a Docker token": r"dckr_[po]at_[\w-]{24}|SWM(?:TKN|KEY)-1-[\w+/-]{40}",
    "a SendGrid key": r"SG\.[\w-]{20,24}\.[\w-]{39}",
    "a mail service's key": r"key-[a-f0-9]{32}\b|[a-f0-9]{32}-us\d{1,2}\b|x(?:key|smtp)sib-[\w-]{40}|re_\w{8}_?\w{20}",
    "a Twilio key": r"SK[a-f0-9]{32}\b",
    "a Shopify token": r"shp(?:at|ca|pa|ss)_[a-fA-F0-9]{32}",
    "a Square token": r"sq0(?:atp|csp)-[\w-]{22}|EAAA[\w+=-]{60}",
    "a Meta access token": r"EAA[B-Z][A-Za-z0-9]{80}",
    "a DigitalOcean token": r"do[opr]_v1_[a-f0-9]{64}",
    "a Databricks token": r"dapi[a-f0-9]{32}|dose[a-f0-9]{32}",
    "a HashiCorp token": r"hv[sbr]\.[\w-]{24}|\w{14}\.atlasv1\.[\w-]{40}",
    "a Doppler token": r"dp\.(?:pt|st|sa|ct|scim|audit)\.[\w.-]{40}",
    "a 1Password token": r"ops_eyJ[\w+/]{40}|A3-[A-Z0-9]{6}-[A-Z0-9-]{29}",
    "an Atlassian token": r"AT[AC]TT3[\w=-]{40}|ATBB\w{28}",
    "a Grafana token": r"glsa_\w{32}|glc_[\w+/]{32}|eyJrIjoi[\w+/]{40}",
    "a Sentry token": r"sntry[su]_[\w+/=]{40}",
    "a New Relic key": r"NR(?:AK|AA|II|IQ)-[\w-]{27}",
    "a Supabase key": r"sbp_\w{40}|sb_secret_[\w-]{20}",
    "a Tailscale key": r"tskey-[\w-]{20}",
    "a Fly.io token": r"fo1_[\w-]{40}|fm[12][ar]?_[\w+/]{60}",
    "a model provider's API key": (
        r"(?:gsk|r8|pcsk|fw|lsv2_pt|lsv2_sk|jina|wandb_v1)_\w{24}|(?:xai|pplx|nvapi|tvly|csk|fc)-[\w-]{28}"
    ),
    "a service's access token": (
        r"(?:lin_api|lin_oauth|ntn|secret|figd|nf[pcoub]|vc[piark]|rnd|npg|napi|pscale_(?:tkn|pw|oauth)|sq[upa]|sgp|bkua"
        r"|CCIP(?:AT|RJ)|pnu|phx|cf(?:ut|at|k)|hcaik|sk|dd[po]|tfp|AIK_(?:CI|SECRET)|CCDB1|csa|essu|os_v2_(?:app|org)"
        r"|pina|polar_[op]?at|rdme|rootly|rpa|tgp_v1|ucat|waka|zpka|packagist_[a-z]{3})_[\w.-]{28}"
        r"|(?:PMA[KT]|HRKU|CFPAT|BBDC|pul|p8e|llx|ico|pat-(?:na|eu)\d)-[\w+/-]{26}|mlsn\.\w{30}"
        r"|dt0c01\.\w{24}\.\w{64}|pat\w{14}\.[a-f0-9]{64}"
        r"|sl\.[\w.-]{130}|sk\.eyJ[\w.-]{40}|LTAI\w{16}"
    ),
    "a JSON Web Token": r"eyJ[A-Za-z0-9]{8,4000}+[\w-]{0,200}+\.eyJ[\w-]{8,16000}+\.[\w-]{16}",
    # An age identity, and the Base64 of an OpenSSH key, of a DER key, and of a PEM block with "PRIVATE" in its label.
    PRIVATE_KEY_KIND: (
        r"AGE-SECRET-KEY-1\w{50}|b3BlbnNzaC1rZXktdjE[\w+/]{20}|MII[\w+/]{2}[AQgw]IBA(?:AK|DAN)[\w+/]{30}"
        r"|LS0tLS1CRUdJTi[\w+/]{0,16}?(?:UFJJVkFURS|BSSVZBVEUg|QUklWQVRF)[\w+/]{20}"
    ),
    # The conventions that many services follow. `pk_` is a publishable key, and record ids are shorter or in one case.
    "an API key": (
        r"(?<!_)(?!pk_|pub|phc_|cs_)(?:[a-z]{2,12}[_-](?:live|production|sk|pat|api|apikey|secret)[_-][A-Za-z0-9]{24}"
        r"|(?!(?:id|msg|req|resp|run|call|tool[a-z]*|ses|session|file|hash|sha|test|tmp)_)"
        r"[a-z]{2,8}_(?:[a-z0-9]{2,8}_)?(?=[a-z0-9]{0,24}+[A-Z])(?=[A-Z0-9]{0,24}+[a-z])[A-Za-z0-9]{32})"
    ),
}  # fmt: skip
_KINDS = list(_PATTERNS_BY_KIND)
# A token does not start inside a word, as "sk-" does in "risk-based". An escape sequence before it is no word.
_TOKEN_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%[0-9][0-9A-F]))"
_TOKEN = re.compile(
    _TOKEN_START + "(?:" + "|".join(f"({pattern})" for pattern in _PATTERNS_BY_KIND.values()) + ")", re.ASCII
)
_TOKEN_REMAINDER = re.compile(r"(?:[\w+/=~%-]|\.(?=[\w-]{6}))*+", re.ASCII)
_DISTINCTIVE_PREFIX = re.compile(r"gh[pousr]_|github_pat_|gl[a-z]+-|A[KS]IA|AIza|sk-ant-|[sr]k_live_|xox|hf_|npm_|eyJ")
_PLACEHOLDER = re.compile(r"(?i:x{8}|your[_-]|[_-]here\b)|0{12}$")
_ALPHANUMERIC_RUN = re.compile(r"[A-Za-z0-9]{6}")
_MIN_RANDOMNESS_BITS = 4
_SCORED_SUFFIX_LENGTH = 32  # excludes most of the prefix, which is not random

# Every token contains a run of this many of these characters, and most prose has none.
_MIN_RUN_LENGTH = 16
_RUN_CHARACTERS = string.ascii_letters + string.digits + "_-+/.~:%="
_RUN_TRANSLATION = bytes(chr(byte) in _RUN_CHARACTERS for byte in range(256))


def iter_known_tokens(text: str) -> Iterator[SecretFinding]:
    """Yield the tokens in `text` that have a known format and are not placeholders."""
    run_flags = text.encode("ascii", errors="replace").translate(_RUN_TRANSLATION) + b"\0"
    run_end = 0
    while (run_start := run_flags.find(b"\1" * _MIN_RUN_LENGTH, run_end)) >= 0:
        run_end = run_flags.index(0, run_start)
        yield from _iter_tokens_in_run(text, run_start, run_end)


def _iter_tokens_in_run(text: str, offset: int, run_end: int) -> Iterator[SecretFinding]:
    while match := _TOKEN.search(text, offset, run_end):
        offset = match.end()
        if match.lastindex and _is_generated(text[match.start() : min(match.end() + 32, run_end)]):
            offset = (_TOKEN_REMAINDER.match(text, offset, run_end) or match).end()
            yield SecretFinding(match.start(), offset, _KINDS[match.lastindex - 1])


def _is_generated(token: str) -> bool:
    if _PLACEHOLDER.search(token) or not _ALPHANUMERIC_RUN.search(token):
        return False
    if _DISTINCTIVE_PREFIX.match(token) or has_long_hexadecimal_run(token):
        return True
    return measure_randomness(token[-_SCORED_SUFFIX_LENGTH:]) >= _MIN_RANDOMNESS_BITS
