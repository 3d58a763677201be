"""Keeping secrets from the model: some files are withheld whole, and key-shaped text is masked in the rest."""

import re
from typing import Any

import re2

MASK = "[masked]"

_SECRET_PATH = re.compile(
    r"""(^|/)(
        \.env([._-][^/]*)? | [^/]*\.env | \.envrc | \.flaskenv | \.dev\.vars
      | id_(rsa|dsa|ecdsa|ed25519)([_-][^/.]*)? | ssh_host_[^/.]*_key
      | [^/]*\.(pem|key|p8|p12|pfx|pkcs12|jks|keystore|ppk|kdbx|keytab|ovpn|gpg|tfstate|tfstate\.backup)
      | [^/]*\.tfvars(\.json)? | [^/]*\.kubeconfig | kubeconfig
      | [._]netrc | \.npmrc | \.pypirc | \.pgpass | \.my\.cnf | \.?htpasswd | \.git-credentials | \.dockercfg
      | \.s3cfg | \.boto | \.vault-token | \.terraformrc | \.?vault[_-]pass(word)?(\.txt)?
      | \.?(credentials|secrets?)(\.(json|ya?ml|toml|ini|xml|csv|txt|properties|cfg|conf|yml\.enc))?
      | (client[_-]secret|service[_-]?account)[^/]*\.json
      | (\.ssh|\.aws|\.gnupg|\.kube|\.azure|\.secrets)/.* | \.docker/config\.json
      | secrets/[^/.]*(\.(txt|json|ya?ml))?
    )\Z""",
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)
_TEMPLATE = re.compile(r"(^|/)\.env[^/]*[._-](example|sample|template|dist)\Z", re.IGNORECASE)

_KEY_WORDS = r"(?:secret|token|passw(?:or)?d|pwd|passphrase|(?:api|access|private|account|auth)[_-]?key)"
# RE2, so that no file can make matching slow. Each pattern's last group is the part to mask.
_KEY_SHAPES = re2.compile(
    "|".join(
        [
            r"(-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(?:-?[^-])*-----END [A-Z ]*PRIVATE KEY[A-Z ]*-----)",
            r"(-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(?:\s+[A-Za-z0-9+/=]{16,})+)",
            r"\b(sk-(?:ant|proj|svcacct|admin)-[\w-]{16,}|sk-[A-Za-z0-9]{32,}|[sr]k_(?:live|test)_\w{16,})",
            r"\b((?:AKIA|ASIA)[A-Z0-9]{16}|AIza[\w-]{35}|ya29\.[\w-]{20,}|GOCSPX-[\w-]{20,})",
            r"\b(gh[pousr]_\w{30,}|github_pat_\w{30,}|gl(?:pat|dt|rt|ptt)-[\w-]{20,}|ATATT[\w=-]{30,})",
            r"\b(xox[abeprs]-[\w-]{10,}|xapp-[\w-]{10,}|SG\.[\w-]{16,}\.[\w-]{16,}|whsec_[\w+/=]{20,})",
            r"\b((?:npm|hf|lin_api|dop_v1|shpat)_[A-Za-z0-9]{30,}|pypi-[\w-]{50,}|ply_[\w-]{43})",
            r"\b(eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{8,})",
            r"hooks\.slack\.com/services/([\w/]{20,})",
            r"\b[a-z][a-z0-9+]*://[^\s/:@]*:([^\s/@{}$<>]{3,})@",
            r"(?i:\b(?:bearer|basic) (?P<header>[\w.+/=-]{20,}))",
            rf"(?i:{_KEY_WORDS}\w*[\"']?\s*(?::\s*\w+\s*=|:=|=>|[:=])\s*b?[\"'](?P<quoted>[^\s\"']{{8,}})[\"'])",
            rf"(?im:{_KEY_WORDS}\w*[ \t]*[:=][ \t]*(?P<bare>[\w+/=!@#%^&*~-]{{8,}})[ \t\r]*(?:$|;|[ \t]#))",
        ]
    )
)
# Values that are judged by their look, because the same places often hold a name, a path or a placeholder.
_JUDGED = {_KEY_SHAPES.groupindex[name] for name in ("header", "quoted", "bare")}
_IDENTIFIER = re.compile(r"[A-Za-z_.:/-]*\d{0,3}[_.:/-][A-Za-z_.:/-]*\d{0,3}|[A-Za-z]{0,24}|.*[{<$]\w.*[}>].*")


def is_secret_file(path: str) -> bool:
    return bool(_SECRET_PATH.search(path)) and not _TEMPLATE.search(path)


def mask(text: str) -> str:
    """Every line keeps its number."""
    return str(_KEY_SHAPES.sub(_masked, text))


def _masked(match: Any) -> str:
    whole: str = match.group(0)
    secret = match.group(match.lastindex)
    if match.lastindex in _JUDGED and len(secret) < 200 and _IDENTIFIER.fullmatch(secret):
        return whole
    start, end = (offset - match.start() for offset in match.span(match.lastindex))
    return whole[:start] + "\n".join([MASK] * (secret.count("\n") + 1)) + whole[end:]
