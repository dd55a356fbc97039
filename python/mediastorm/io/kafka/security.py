"""The settings for SASL and TLS, as kafka-python and as Flink's connector want them."""

import ssl
import tempfile
from typing import Any

from mediastorm.errors import UsageError
from mediastorm.settings import PASSWORD_VARIABLE, Settings

# The connector's jar keeps Kafka's classes under a name of its own.
_JAVA_SECURITY = "org.apache.flink.kafka.shaded.org.apache.kafka.common.security"


def python_options(settings: Settings) -> dict[str, Any]:
    options: dict[str, Any] = {"security_protocol": settings.kafka_protocol}
    if settings.kafka_uses_sasl:
        options["sasl_mechanism"] = settings.kafka_mechanism
        options["sasl_plain_username"], options["sasl_plain_password"] = settings.kafka_username, _password(settings)
    if settings.kafka_uses_tls:
        options["ssl_context"] = _tls_context(settings)
    return options


def java_properties(settings: Settings) -> dict[str, str]:
    """Certificates are given as text, so that no TaskManager needs their files."""
    properties, pem = {"security.protocol": settings.kafka_protocol}, settings.pem
    if settings.kafka_uses_sasl:
        module = "plain.PlainLoginModule" if settings.kafka_mechanism == "PLAIN" else "scram.ScramLoginModule"
        login = f"username={_quoted(settings.kafka_username)} password={_quoted(_password(settings))}"
        properties["sasl.mechanism"] = settings.kafka_mechanism
        properties["sasl.jaas.config"] = f"{_JAVA_SECURITY}.{module} required {login};"
    if pem.ca:
        properties |= {"ssl.truststore.type": "PEM", "ssl.truststore.certificates": pem.ca}
    if pem.key:
        properties |= {"ssl.keystore.type": "PEM", "ssl.keystore.certificate.chain": pem.cert}
        properties["ssl.keystore.key"] = str(pem.key)
    return properties


def without_secrets(settings: Settings, text: str) -> str:
    """For what Flink or Kafka's clients have printed, which may quote their options."""
    key_lines = [line for line in settings.pem.key.splitlines() if len(line) > 16 and not line.startswith("-")]
    for secret in filter(None, [_quoted(settings.kafka_password)[1:-1], settings.kafka_password, *key_lines]):
        text = text.replace(secret, "******")
    return text


def _password(settings: Settings) -> str:
    if not settings.kafka_password:
        raise UsageError(
            f"Kafka needs the password of {settings.kafka_username}; "
            f"set {PASSWORD_VARIABLE}, or kafka_password in {settings.path}"
        )
    return settings.kafka_password


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _tls_context(settings: Settings) -> ssl.SSLContext:
    pem, files = settings.pem, settings.kafka_ca_file
    try:
        context = ssl.create_default_context(cadata=pem.ca or None)
        if pem.key:
            files = f"{settings.kafka_cert_file} with {settings.kafka_key_file}"
            with tempfile.NamedTemporaryFile("w") as file:  # Python takes a key only from a file; this one is private
                file.write(f"{pem.key}\n{pem.cert}")
                file.flush()
                context.load_cert_chain(file.name)
    except ssl.SSLError as error:
        raise UsageError(f"TLS cannot use {files}: {error}; check these files, which {settings.path} names") from None
    return context
