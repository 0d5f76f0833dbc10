"""What would be passed as text, though its writer meant something else, is refused."""

import json

import pytest

from support.fleets import TINY


def app(folder, keys):
    return folder.host(f"gateway: {{}}, apps: {{db: {{image: db, memory: 1 GiB, {keys}}}}}")


@pytest.mark.parametrize(
    "text",
    [
        *("${DB_NAME}", "$DB_NAME", "${DB_NAME:-planted}", "${DB_NAME:?}", "${env:DB_NAME}"),
        *("${{ secrets.DB_NAME }}", "$(DB_NAME)", "%DB_NAME%", "$env:DB_NAME", "{{ DB_NAME }}"),
        *("os.environ/DB_NAME", "{env: DB_NAME}", "{{ lookup('env', 'DB_NAME') }}"),
    ],
)
def test_a_reference_is_refused_with_its_fix_unless_it_is_meant(folder, text):
    problem = app(folder, f"env: {{NAME: {json.dumps(text)}}}").problem()
    assert problem.place.key == "hosts.a.apps.db.env.NAME" and "{env: DB_NAME}" in problem.fix
    assert "planted" not in str(problem)
    fleet = app(folder, f"env: {{NAME: {{literal: {json.dumps(text)}}}}}").load()
    assert fleet.hosts["a"].apps["db"].env == {"NAME": text}


@pytest.mark.parametrize(
    ("keys", "fix"),
    [
        ("env: {URL: 'postgres://me:${PW}@db/x'}", "put the whole value in a variable"),
        ("env: {PATH: '/opt/bin:$PATH'}", "put the whole value in a variable"),
        ("env: {NOW: '$(date +%s)'}", "{env: NAME}"),
        ("env: {NAME: ${DB_NAME}}", "{env: NAME}"),
        ("command: serve --port $PORT", "write the value out"),
        ("command: [serve, '--name=${NAME}']", "write the value out"),
        ("files: {conf: '${HOME}/conf'}", "`~`"),
        ("env: {URL: '{gatway}'}", "`{gateway}`"),
        ("env: {URL: '{Gateway}/v1'}", "`{gateway}`"),
        ("command: [--url, '{gateway_url}']", "`{gateway}`"),
    ],
)
def test_it_is_refused_wherever_it_stands(folder, keys, fix):
    assert fix in app(folder, keys).problem().fix


@pytest.mark.parametrize(
    ("keys", "fix"),
    [
        ("api_key: '${KEY}'", "{env: KEY}"),
        ("alias: '${NAME}'", "write the value out"),
        ("args: [--temp, $TEMP]", "write the value out"),
        ("engine: container, command: 'serve --host {host} --port {prot}'", "`{port}`"),
    ],
)
def test_a_service_is_read_alike(folder, keys, fix):
    assert fix in folder.service(keys).problem().fix


@pytest.mark.parametrize(
    "keys",
    [
        "env: {NOTE: 50% of $HOME, PRICE: $5, USER: $oauthtoken, HASH: $2b$12$ABCDEF./GH}",
        """env: {JSON: '{"a": {"b": 1}}', URL: '{gateway}', PROMPT: 'Say {{ name }} to {user}'}""",
        """command: [sh, -ec, 'exec serve --password "${PW}"']""",
        """command: '/bin/bash -c "exec serve --port $PORT"'""",
        "volumes: {literal: /data}",
    ],
)
def test_other_dollars_and_braces_pass(folder, keys):
    assert app(folder, keys).problems() == []


@pytest.mark.parametrize(
    "keys",
    [
        *(f"env: {{{name}: planted}}" for name in ("POSTGRES_PASSWORD", "PGPASSWORD", "SMTP_PASS")),
        *(f"env: {{{name}: planted}}" for name in ("LITELLM_MASTER_KEY", "SECRET_KEY_BASE")),
        *(f"env: {{{name}: planted}}" for name in ("JUPYTER_TOKEN", "jwt_secret", "API_KEYS")),
        "env: {DATABASE_URL: 'postgres://me:planted@db/x'}",
        "env: {OPTIONS: 'host=db password=planted'}",
        "env: {UPSTREAM: sk-planted0123456789abc}",
        "command: redis-server --requirepass planted",
        "command: [--api-key=planted]",
    ],
)
def test_a_written_secret_is_refused_and_not_shown(folder, keys):
    problem = app(folder, keys).problem()
    assert "a secret must not be written" in problem.cause and "planted" not in str(problem)


@pytest.mark.parametrize(
    "keys",
    [
        "env: {ENABLE_API_KEYS: 'true', ALLOW_EMPTY_PASSWORD: 'yes', OPENAI_API_KEY: none}",
        "env: {MAX_TOKENS: '100', EOS_TOKEN: </s>, CACHE_KEY: v1, WEBUI_AUTH: ldap, BYPASS: x}",
        "env: {SSL_KEY: /etc/tls.key, POSTGRES_PASSWORD_FILE: pw, URL: 'postgres://me@db/x'}",
        "command: serve --no-password --token /run/token",
    ],
)
def test_what_only_sounds_like_a_secret_passes(folder, keys):
    assert app(folder, keys).problems() == []


@pytest.mark.parametrize(
    ("keys", "is_refused"),
    [
        ("vars: {db_password: planted}", True),
        ("vars: {mail: {tokens: 5, url: ['smtp://me:planted@mail']}}", True),
        ("vars: {token: {env: TOKEN}, deploy_key: ssh-ed25519 AAAA, key: ~/key}", False),
        (f"services: {{chat: {{model: {TINY}, args: [--hf-token, planted]}}}}", True),
        (f"services: {{chat: {{model: {TINY}, args: [--x, 'The key: be brief']}}}}", False),
    ],
)
def test_variables_and_arguments_hold_no_secret_either(folder, keys, is_refused):
    problems = folder.host(keys).problems()
    assert bool(problems) == is_refused and "planted" not in str(problems)


@pytest.mark.parametrize("keys", ["listen: lan.", "listen: -lan", "task: chat.", "start: boot_"])
def test_a_keyword_with_a_stray_mark_is_refused(folder, keys):
    assert "did you mean" in folder.service(f"api_key: none, {keys}").problem().fix


def listening(folder, place):
    gateway = f"gateway: {{listen: {place}, keys: none}}"
    return folder.host(f"{gateway}, services: {{chat: {{model: {TINY}}}}}")


@pytest.mark.parametrize(
    "word",
    [
        "lan.",
        "LAN-",
        "lna",
        "lann",
        "wan",
        "all",
        "any",
        "local",
        "localhost.",
        "locahost",
        "l0calhost",
        "loopback",
        "local-only",
        "true",
        "tailscale",
        "eth0.",
    ],
)
def test_a_near_miss_of_a_place_to_listen_is_refused(folder, word):
    assert listening(folder, word).problem().place.key == "hosts.a.gateway.listen"
    gateway = listening(folder, f"{{interface: {word}}}").load().gateways["a"]
    assert gateway.listen == word


@pytest.mark.parametrize(
    "name", ["tailscale0", "enP7s7", "wlP9s9", "wg-home", "br-lan", "lan0", "eth0.10"]
)
def test_an_interface_is_taken_as_written(folder, name):
    assert listening(folder, name).load().gateways["a"].listen == name
