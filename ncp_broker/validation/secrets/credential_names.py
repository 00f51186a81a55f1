"""Classification of the identifiers and labels that introduce a credential."""

import re

from ncp_broker.validation.secrets.randomness import split_words
from ncp_broker.validation.secrets.value_classification import CredentialType

_TRANSLATED_PASSWORD_LABELS = [
    *"密码 密碼 口令 パスワード 暗証番号 비밀번호 패스워드 암호 пароль κωδικός סיסמה पासवर्ड".split(),
    *"passwort kennwort contraseña senha wachtwoord hasło heslo şifre lösenord salasana".split(),
    *("mot de passe", "mật khẩu", "كلمة المرور", "كلمة السر"),
]
_TRANSLATED_KEY_LABELS = (
    "密钥 秘钥 密鑰 金鑰 私钥 令牌 トークン シークレット apiキー 토큰 токен ключ секрет schlüssel".split()
)
_LABEL_TYPES = dict.fromkeys(_TRANSLATED_PASSWORD_LABELS, CredentialType.PASSWORD)
_LABEL_TYPES |= dict.fromkeys(_TRANSLATED_KEY_LABELS, CredentialType.TOKEN)
# Every credential name contains a match, in lower case.
NAME_STEM = re.compile("|".join([*_LABEL_TYPES, *"pass pw secret token key cred auth psk sess".split()]))

_KEY_QUALIFIERS = """
    api access secret private priv signing sign encryption encrypt crypto master auth license licence account shared
    app application client consumer hmac session service admin subscription deploy write webhook jwt aes fernet unseal
    integration server preshared role
""".split()
_PASSWORD_WORD = re.compile(
    r"[a-z]*(?:password|passwd|passphrase|passcode)|(?:db|store|key|require|ssh|root|admin)pass"
)
_SHORT_PASSWORD_WORDS = frozenset(["pass", "pwd", "pw", "pword", "psk", "masterauth", "dbpwd"])
_KEY_WORD = re.compile(rf"[a-z]*secret|(?:{'|'.join(_KEY_QUALIFIERS)})+(?:key|token)s?")
_TOKEN_WORD = re.compile(r"[a-z]*token|auth|credentials?|creds|jsessionid|phpsessid")
# A name with one of these words before `key`, `token` or `pass` is not that of a credential.
_NON_CREDENTIAL_QUALIFIERS = frozenset(
    """
    public pub publishable site host cache idempotency idempotence dedupe dedup primary foreign unique sort partition
    row object lookup routing hash index map file page next continuation cursor pagination sync resume fencing lock
    cancel cancellation first second third last final render compiler single websocket gpg pgp by
    """.split()
)
# A name with one of these words after the credential word describes the credential and does not hold it.
_ATTRIBUTE_WORDS = frozenset(
    """
    file files filename path dir directory url uri endpoint name names id ids arn ref reference env var variable
    length len size count limit min max ttl timeout lifetime age expiry expires expiration at date time days seconds
    type kind format encoding algorithm alg method mode scheme version policy rule rules pattern regex re chars
    alphabet charset field label prompt hint message msg text error help title description placeholder hash hashed
    hasher hashers digest fingerprint thumbprint checksum sha prefix suffix class provider manager command cmd helper
    stdin required enabled reset encryption validator validators strength rate address location source template
    """.split()
)


def get_label_type(stem: str) -> CredentialType | None:
    """Return the type of credential that `stem` names, if it is a label in another language than English."""
    return _LABEL_TYPES.get(stem)


def classify_name(name: str, previous_word: str) -> CredentialType | None:
    """Return the type of credential that the identifier `name` holds, or None if it holds none.

    `previous_word` is the word before `name` in the text, which qualifies it in "API key" and "public key".
    """
    words = [previous_word.lower(), *split_words(name)]
    for index in range(len(words) - 1, 0, -1):
        if words[index] in _ATTRIBUTE_WORDS:
            return None
        if index == 1 and len(words) > 2 and words[index] in _SHORT_PASSWORD_WORDS:  # as in `passThrough`
            return None
        credential_type = _classify_word(words[index], qualifier=words[index - 1], is_whole_name=len(words) == 2)
        is_last_word = index == len(words) - 1
        if credential_type is CredentialType.PASSWORD and not is_last_word:
            return CredentialType.QUALIFIED_PASSWORD
        if credential_type:
            return credential_type
    return None


def _classify_word(word: str, *, qualifier: str, is_whole_name: bool) -> CredentialType | None:
    if _PASSWORD_WORD.fullmatch(word):
        return CredentialType.PASSWORD
    if qualifier in _NON_CREDENTIAL_QUALIFIERS:
        return CredentialType.KEY if word == "secret" else None
    if word in _SHORT_PASSWORD_WORDS:
        return CredentialType.QUALIFIED_PASSWORD if is_whole_name else CredentialType.PASSWORD
    if _KEY_WORD.fullmatch(word) or (word in ("key", "keys") and qualifier in _KEY_QUALIFIERS):
        return CredentialType.KEY
    if word == "key":
        return CredentialType.POSSIBLE_KEY if is_whole_name else CredentialType.TOKEN
    return CredentialType.TOKEN if _TOKEN_WORD.fullmatch(word) else None
