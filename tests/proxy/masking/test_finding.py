"""What counts as a secret."""

import hashlib
import json
import random
import uuid
from dataclasses import replace

import pytest

from fairlead.proxy import UnreadableRequest
from fairlead.proxy.engine.engine import Engine
from fairlead.proxy.engine.library import default_engine
from fairlead.proxy.engine.placement import LOOP_ALLOWANCE
from fairlead.proxy.engine.workspace import OverAllowance
from fairlead.proxy.masking.known import Known
from fairlead.proxy.masking.masker import mask
from fairlead.proxy.policy import SecretSources
from tests.made_up import SURROUNDINGS, MadeUp, private_key
from tests.proxy.masking.support import ENV, NOTE, PASSWORD, TOKEN, masked, maskings, placeholders
from tests.standin import media
from tests.standin.wire import WIRES

W, MADE = WIRES["anthropic"], MadeUp(2)
SECRETS, TOKENS = MADE.settings(), MADE.tokens() | {"OpenAI, with a dash": MADE.tokens()["OpenAI"][:-1] + "-"}
DIGEST = hashlib.sha256(b"rope")


def as_seen(text):
    return json.loads(masked(W.request(W.user(text))).body)["messages"][0]["content"][0]["text"]


@pytest.mark.parametrize("name", SECRETS)
def test_a_secret_is_masked_and_its_surroundings_stay(name):
    value, text = SECRETS[name]
    seen = as_seen(text)
    assert value not in seen
    assert name == "private key" or seen == text.replace(value, *placeholders(seen))


@pytest.mark.parametrize("name", TOKENS)
def test_a_known_format_is_found_in_any_surroundings(name):
    for form in SURROUNDINGS:
        seen = as_seen(form.format(TOKENS[name]))
        # Some formats have no fixed length, and may end in an underscore.
        assert [seen.rstrip("_")] == [form.format(name).rstrip("_") for name in placeholders(seen)]


def test_a_word_is_masked_only_where_it_is_marked():
    form = "image: shopfront\nenvironment:\n  POSTGRES_PASSWORD: @@\n  POSTGRES_DB: shopfront\n  URL: pg://a:@@@shopfront/a"
    for text, shown in zip(as_tools_show(form.replace("@@", "shopfront")), as_tools_show(form), strict=True):
        seen = as_seen(text)
        assert seen == shown.replace("@@", *placeholders(seen))


@pytest.mark.parametrize(
    "name", ["ADMIN_TOKEN", "EXCHANGE_TOKEN", "statuspageToken", "AIRFLOW_PASS", "FILE_STORAGE_KEY"]
)
def test_a_name_that_only_ends_like_a_harmless_one_marks_a_secret(name):
    assert placeholders(as_seen(f"{name}={'a1B2c3D4' + 'e5F6g7H8i9J0'}"))


@pytest.mark.parametrize(
    "layout", ["SYNC_TOKEN=@@", "FB_PAGE_TOKEN: @@", 'CACHE_TOKEN = "@@"', "export COSMOS_PRIMARY_KEY=@@"]
)
def test_a_setting_marks_a_secret_though_in_data_its_name_is_a_cursors(layout):
    value = "a1B2c3D4" + "e5F6g7H8i9J0"
    assert value not in as_seen(layout.replace("@@", value))
    data = json.dumps({"syncToken": value, "next_page_token": value})
    assert as_seen(data) == data


@pytest.mark.parametrize("layout", ["BILLING_KEY=@@", "TOKEN_ADMIN=@@", "INFO got token: @@ in 3 ms"])
def test_a_random_value_is_masked_though_chance_gave_it_few_changes_of_case(layout):
    dice = random.Random(4)
    values = [dice.randbytes(16).hex() for _ in range(30)] + [MadeUp(seed).letters(40) for seed in range(30)]
    seen = as_seen("\n".join(layout.replace("@@", value) for value in values))
    assert not [value for value in values if value in seen]


def test_a_known_word_stays_masked_where_the_model_gave_it_to_a_name():
    form = 'import shopfront\nconnect(password="@@", key=shopfront.key)\nThe password is `@@`.'
    said = W.assistant(form.replace("@@", "shopfront"))
    body = json.loads(masked(W.request(W.user("POSTGRES_PASSWORD: shopfront"), said)).body)
    first, second = (message["content"][0]["text"] for message in body["messages"])
    assert second == form.replace("@@", *placeholders(first))


LAYOUTS = [
    "A=1\nDB_PASSWORD=@@ # prod\n",
    "DB_PW = @@",
    "DB_PASSWORD ?= @@",
    "db:\n  password: @@\n  port: 1",
    "password: >-\n  @@\nport: 1",
    'environment:\n  - "POSTGRES_PASSWORD=@@"',
    "env:\n  - name: DB_PASSWORD\n    value: @@",
    '[{"name": "DB_PASSWORD", "value": "@@"}]',
    '<add key="DbPassword" value="@@" />',
    "[client]\npassword = @@",
    'password = """@@"""',
    'DB_PASSWORD: str = "@@"',
    'os.environ["DB_PASSWORD"] = "@@"',
    "DB_PASSWORD=${DB_PASSWORD:-@@}",
    "CREATE USER app WITH PASSWORD '@@';",
    "https://ada@corp.test:@@@git.corp.test/shop.git",
    "app:@@@tcp(db:3306)/shop",
    "db.corp.test:5432:shop:app:@@\n# The replica",
    "*:*:*:app:@@",
    "machine git.corp.test login ada password @@",
    "Server=db;Uid=app;Pwd=@@;",
    "<password><![CDATA[@@]]></password>",
    "restore --password @@ shop",
    "restore -v --db-password=@@ shop",
    "helm install shop --set auth.password=@@ ./chart",
    "mysql -u app -p@@ shop",
    "docker login -u ada -p @@ registry.corp.test",
    "sshpass -p '@@' ssh ada@build",
    "redis-cli -h cache -a @@ ping",
]
# Here words alone could be prose or code, so they do not count.
LOOSE_LAYOUTS = [
    "define('DB_PASSWORD', '@@');",
    "ENV DB_PASSWORD @@",
    "machine git.corp.test\nlogin ada\npassword @@",
    "requirepass @@",
    "PASSWORD_ADMIN=@@",
    "curl -H 'X-Api-Key: @@' localhost",
    "The database's password is `@@`.",
    'variable "db_password" {\n  type = string\n  default = "@@"\n}',
    '<property name="connection.password">@@</property>',
]


def as_tools_show(text):
    lines = list(enumerate(text.split("\n"), 9))
    gutters = ("{:6}\t", "{:6}→", "{:05}| ", "{} | ", "conf/app.env:{}:", "+")
    numbered = ["\n".join(gutter.format(number) + line for number, line in lines) for gutter in gutters]
    return [text, f"\ufeff{text}", text.replace("\n", "\r\n"), json.dumps({"output": text}), *numbered]


@pytest.mark.parametrize("layout", LAYOUTS + LOOSE_LAYOUTS)
def test_a_password_that_a_person_chose_is_masked_however_a_tool_shows_its_file(layout):
    values = ["Autumn" + "2031!", "$ecr3t" + "Pa55", "MyPass" + "w0rd123"]
    values += ["tangerine" + "walrus", "brisk-otter" + "-lamp-quay"] * (layout in LAYOUTS)
    for value in values:
        for text in as_tools_show(layout.replace("@@", value, 1)):
            seen = as_seen(text)
            assert seen != text and seen == text.replace(value, *placeholders(seen))


@pytest.mark.parametrize(
    "layout",
    ["A=1\nAPI_TOKEN=@@", "db:\n  password: @@", '{"password": "@@"}', "import os\nSECRET_KEY = '@@'"],
)
def test_a_generated_password_is_masked_whatever_code_its_signs_resemble(layout):
    for value in ("oG$z7[s5>&~.(RZ2,C@%", "qys#@4fdvz8vx-q@yd6y()&&pv", "%E4).?!/Mmh3DyCV", "GLLukPEfalUw"):
        seen = as_seen(layout.replace("@@", value))
        assert [seen] == [layout.replace("@@", name) for name in placeholders(seen)]


@pytest.mark.parametrize(
    ("layout", "value"),
    [
        ("DB_PASSWORD=@@\nA=1", "brisk otter" + " lamp quay"),
        ('{"passphrase": "@@"}', "brisk otter" + " lamp quay"),
        ("POSTGRES_PASSWORD: @@", "supersecret" + "password"),
        ("SESSION_SECRET=@@", f"/k9Tz/a{MADE.letters(30)}"),
        ("     7\tDB_PASSWORD=@@", "Xk9;mQ2," + "vL7(pz"),
        ('{"auths": {"registry.corp.test": {"auth": "@@"}}}', MADE.letters(44)),
    ],
)
def test_a_value_that_resembles_something_else_is_masked_whole(layout, value):
    seen = as_seen(layout.replace("@@", value))
    assert [seen] == [layout.replace("@@", name) for name in placeholders(seen)]


@pytest.mark.parametrize(
    "text",
    [
        f"commit {DIGEST.hexdigest()[:40]}\ncache_key: {DIGEST.hexdigest()}",
        f"IDEMPOTENCY_KEY={uuid.UUID(bytes=DIGEST.digest()[:16])}",
        f'"js-tokens": "^4.0.0", "integrity": "sha512-{media.b64(hashlib.sha512(b"a").digest())}"',
        f'name = "jsonwebtoken"\nchecksum = "{DIGEST.hexdigest()}"',
        f'"nextPageToken": "{MADE.letters(30)}"',
        "POSTGRES_PASSWORD=postgres\nDATABASE_URL=postgres://postgres:postgres@db/app",
        "API_KEY=your-api-key-here\nSECRET=${APP_SECRET}\nPASSWORD=$DB_PASSWORD\nTOKEN=<paste it>",
        "password: ${{ secrets.DB_PASSWORD }}\nGOOGLE_APPLICATION_CREDENTIALS=/etc/keys/service.json",
        'password = request.form["password"]\ntoken = get_token(user)\nsecret = self.client_secret',
        "interface Login {\n  password: string;\n  apiKey: ApiKey\n}\nconnect(password=password2)",
        '{"password": "Enter your password", "token": "identifier", "max_tokens": 100000000}',
        "PWD=/home/ada/project\nOLDPWD=/home/ada\nSSH_AUTH_SOCK=/tmp/ssh-AbC123/agent.4711",
        "class Login:\n    password: Hidden\n    secret: bytestring\n\nuser.password = candidate\nsave(user)",
        'fields = ("password", "remember_me2")\nRESET_PASSWORD: "resetPassword"',
        '{\n  "password": "Passwort",\n  "badPassword": "must not hold the name"\n}',
        "PASSWORD_HASHER=Argon2id\nSECRET_NAME=Prod-Db-01\nTOKEN_TTL=86400s",
        "mount(credentials=s3_credentials or None)\nRSAPrivateKey = rfc3447.RSAPrivateKey\nmain()",
        'with Client(api_key=api_key).aio as client:\n    ENV_API_KEY = "E2B_API_KEY"',
        "existingSecret: shop-db-main-login",
        "token = @member.issue_reset!\nvisit path(token: @member.invite_token)",
        'self.reset_token = "#{Time.now.to_i}-#{random_text(30)}"\n"pg://app:#{password}@db/shop"',
        'post "/account/reset_password" => "account#reset_password"',
        "stale := &login.Token{\n}\nreq.Token = &tokenReq{\n}\nmember.Password = *req.Password",
        "'password' => 'required|min:8',\n'change_password': '5/m/user'",
        'create(:member, password: "original")\nlogin(password="secret123")',
        "field_password: Pasahitza\npassword: wachtwoord\npassword: Contraseña\npassword: パスワード",
        'JGLOBAL_PASSWORD="Kennwort"\nERROR_PASSWORD="At least 8 characters"\napi_key: APIアクセスキー',
        "docker run --link my-mongo:mongo -v conf:/conf -p 1337:1337 shop",
        "- name: DB_PASSWORD\n  valueFrom:\n    secretKeyRef:\n      key: password",
        '  "Arn": "arn:aws:secretsmanager:us-west-2:123456789012:secret:shop-a1b2c3",',
        "docker login --password-stdin registry1.internal\nUse --password instead of the prompt.",
        "DB_PASSWORD=FLSECRET_password_0123456789abcdef",
        "Give it the --password argument\nusage: restore --password PASSWORD\n  -p, --password   Whichever",
        "wget --ask-password simultaneously.\nrestore --password=SOMETHING shop",
        "2001:4860:4860:abcd:ef01:2345/64\nbuild.gradle:1204:org.slf4j:slf4j-api:1.7.36",
        '"arn:aws:secretsmanager:*:*:secret:shop-prod-*"\n<string name="password">Kennwort</string>',
        "password: ${DB_PW:-${PW2}}\nsecret: '^[a-zA-Z0-9]{8,32}$'\nTOKEN=identifierName",
        json.dumps({"password": "パスワード", "apiKey": "APIキー"}, indent=1),
        "login.password=\\u041f\\u0430\\u0440\\u043e\\u043b\\u044c\nadmin.password=Has\\u0142o",
        "token: Uint8Array\nprivate_key: Ed25519PrivateKey\ncredentials: OAuth2Credentials\npassword: sha256",
        '<assemblyIdentity name="Shop.Web" publicKeyToken="31bf3856ad364e35" />',
        '"jsonwebtoken": "9.0.2-beta.1",\nrpassword = "7.3.10"\nregistry-auth-token: 5.0.2(react@18.2.0)',
        "--- PASS: TestBase32URL2 (0.00s)\nrender_pass: RenderPass2D\nmax_token: 12800000",
        'PASSWORD=os.environ["X"]\nPASSWORD=`pwgen 12 1`\nACCESS_TOKEN=access_token',
        "password: z.string().min(8),\nhttps://oauth2:\\(token)@git.corp.test",
        "def load(private_key: MLDSA44Ed25519PrivateKey | None):",
        "def load():\n    SECRET_KEY = b64(k1)[0:32]",
        "def is_key(text):\n    return text.startswith('-----BEGIN PRIV"
        + "ATE KEY-----')\n"
        + "# More.\n" * 20,
    ],
)
def test_what_only_looks_like_a_secret_is_left_alone(text):
    assert as_seen(text) == text


@pytest.mark.parametrize("between", ["\n", "\r\n", "\\n", "\n    ", "\n+", " ", "\n    12\t"])
def test_a_private_key_keeps_its_layout_so_that_the_model_can_write_it_in_another(between):
    lines = MadeUp(3).key_lines()
    names = placeholders(as_seen(private_key(lines)))
    assert len(names) == len(lines)
    assert as_seen(private_key(lines, between)) == private_key(names, between)


def test_the_start_of_a_private_key_is_masked():
    lines = MADE.key_lines()[:3]
    seen = as_seen(private_key(lines).rpartition("\n")[0])
    assert not any(line in seen for line in lines)


def test_every_place_that_the_model_reads_is_masked_and_no_key_is_changed(wire):
    body = wire.request(
        wire.user(f"My token is {TOKEN}."),
        wire.exchange("c1", ENV, input={"id": PASSWORD, "env": {TOKEN: [f"-p{PASSWORD}"]}}),
        system=f"Log in with {PASSWORD}",
    )
    result = masked(body, wire.name)

    token, password = sorted({change.replacement for change in maskings(result.changes)})
    expected = wire.request(
        wire.user(f"My token is {token}."),
        wire.exchange(
            "c1",
            ENV.replace(TOKEN, token).replace(PASSWORD, password),
            input={"id": password, "env": {TOKEN: [f"-p{password}"]}},
        ),
        system=f"Log in with {password}",
    )
    assert result.body == json.dumps(expected).encode()
    assert {(c.action, c.lossy, c.original, c.reason) for c in maskings(result.changes)} == {
        ("repaired", False, None, "github-pat"),
        ("repaired", False, None, "password"),
    }
    assert TOKEN not in repr(replace(result, body=b""))


def test_a_change_names_its_place():
    result = masked(
        W.request(W.user("Go."), W.exchange("c1", TOKEN, input={TOKEN: {"a": TOKEN}}), system=TOKEN)
    )
    assert [change.path for change in result.changes] == [
        "system",
        "messages.1.content.0.input",
        "messages.2.content.0.content.0.text",
    ]


def test_a_value_is_known_by_its_key_in_a_calls_arguments(wire):
    body = wire.request(wire.user("Go."), wire.exchange("c1", "ok", input={"password": "b0wline+hitch"}))
    assert b"b0wline" not in masked(body, wire.name).body


@pytest.mark.parametrize(
    ("dialect", "part"),
    [
        ("anthropic", lambda text: {"type": "document", "source": {"type": "text", "data": text}}),
        (
            "bedrock",
            lambda text: {"document": {"format": "txt", "source": {"bytes": media.b64(text.encode())}}},
        ),
        ("gemini", lambda text: {"inlineData": {"mimeType": "text/plain", "data": media.b64(text.encode())}}),
        (
            "chat",
            lambda text: {"type": "file", "file": {"file_data": media.data_url(text.encode(), "text/csv")}},
        ),
        (
            "responses",
            lambda text: {"type": "input_file", "file_data": media.data_url(text.encode(), "text/plain")},
        ),
    ],
)
def test_a_text_document_is_masked(dialect, part):
    w = WIRES[dialect]
    result = masked(w.request(w.user(part(ENV))), dialect)
    note_in_the_file = "" if dialect == "anthropic" else NOTE
    assert result.body == json.dumps(w.request(w.user(part(as_seen(ENV) + note_in_the_file)))).encode()
    assert json.loads(result.restore(json.dumps({"text": as_seen(ENV)}).encode())) == {"text": ENV}


@pytest.mark.parametrize(
    ("encoding", "start"),
    [
        ("utf-8", "\ufeffCafé"),
        ("utf-16-le", "\ufeffПривет"),
        ("utf-16-be", "\ufeff日本語"),
        ("utf-32-le", "\ufeffCafé"),
        ("utf-16-le", "Café"),
        ("cp1252", "Café, 5 €"),
        ("cp1251", "Привет"),
        ("shift_jis", "、報告です"),
    ],
)
@pytest.mark.parametrize(
    ("dialect", "part"),
    [
        ("anthropic", lambda data: {"type": "document", "source": {"type": "base64", "data": data}}),
        ("bedrock", lambda data: {"document": {"format": "txt", "source": {"bytes": data}}}),
        ("gemini", lambda data: {"inlineData": {"mimeType": "text/plain", "data": data}}),
        ("responses", lambda data: {"type": "input_file", "file_data": f"data:text/plain;base64,{data}"}),
    ],
)
def test_a_text_file_is_masked_in_the_encoding_that_it_was_saved_in(dialect, part, encoding, start):
    def request(text):
        w = WIRES[dialect]
        return w.request(w.user(part(media.b64(f"{start}\n{text}".encode(encoding)))))

    env = ENV.encode(encoding, "ignore").decode(encoding)
    assert masked(request(env), dialect).body == json.dumps(request(as_seen(env) + NOTE)).encode()


@pytest.mark.parametrize("count", range(12))
def test_a_string_that_follows_a_calls_arguments_is_not_taken_for_a_file_that_was_read(count):
    call = {"type": "custom_call", "arguments": json.dumps(["word"] * count), "body": TOKEN}
    assert TOKEN.encode() not in masked({"input": [call]}, "responses").body


def test_a_documents_name_is_masked():
    w = WIRES["bedrock"]
    result = masked(w.request(w.user(w.document(b"%PDF", f"notes {TOKEN}"))), "bedrock")
    assert json.loads(result.body) == w.request(w.user(w.document(b"%PDF", as_seen(f"notes {TOKEN}"))))


def test_the_address_of_an_mcp_resource_is_masked():
    resource = {"type": "resource", "resource": {"uri": f"postgres://app:{TOKEN}@db/shop", "text": "Rows."}}
    assert TOKEN.encode() not in masked(W.request(W.user("Go."), W.exchange("c1", resource))).body


def test_signed_reasoning_ids_and_media_are_left_alone(wire):
    thought = wire.thinking(f"It is {TOKEN}")
    if wire.name in ("chat", "gemini"):
        thought = {"thought": True, "text": TOKEN, "thoughtSignature": TOKEN}
    turns = [
        wire.user(wire.image(TOKEN.encode()), wire.document(TOKEN.encode())),
        wire.assistant(thought, wire.call(TOKEN)),
    ]
    result = masked(wire.request(*turns, wire.user(f"Use {TOKEN}")), wire.name)
    (change,) = maskings(result.changes)
    assert result.body == json.dumps(wire.request(*turns, wire.user(f"Use {change.replacement}"))).encode()


def test_credentials_that_are_meant_for_the_provider_reach_it():
    tools = [
        {"type": "mcp", "authorization": TOKEN, "headers": {"x-key": TOKEN}, "description": f"As {TOKEN}"}
    ]
    body = {"input": f"Use {TOKEN}", "tools": tools, "mcp_servers": [{"authorization_token": TOKEN}]}
    sent = json.loads(masked(body, "responses").body)
    (name,) = placeholders(sent["input"])
    assert sent == body | {"input": f"Use {name}", "tools": [tools[0] | {"description": f"As {name}"}]}


@pytest.mark.parametrize(
    ("dialect", "nest"),
    [
        ("gemini", lambda body: {"model": "m", "request": body}),
        ("gemini", lambda body: {"generateContentRequest": body}),
        ("bedrock", lambda body: {"input": {"converse": body}}),
    ],
)
def test_a_nested_request_is_masked(dialect, nest):
    w = WIRES[dialect]
    result = masked(nest(w.request(w.user(ENV), system=TOKEN)), dialect)
    assert result.body == json.dumps(nest(w.request(w.user(as_seen(ENV)), system=as_seen(TOKEN)))).encode()


def test_no_spelling_of_the_json_hides_a_secret():
    spelt = "".join(f"\\u{ord(letter):04x}" for letter in TOKEN)
    message = '{"role": "user", "content": "\\ud83d\\ude00 \\ud83d \\/ %s", "content": "%s!"}'
    body = '\n{ "messages" : [ ' + message + " ] }\n"
    name = as_seen(TOKEN)
    assert masked((body % (spelt, TOKEN)).encode()).body == (body % (name, name)).encode()


def test_a_field_that_stands_twice_is_refused():
    with pytest.raises(UnreadableRequest, match="twice"):
        masked(b'{"system": "%s", "messages": [], "system": ""}' % TOKEN.encode())


def test_what_the_model_builds_around_a_placeholder_comes_back_as_it_wrote_it():
    def conversation(token):
        line = f"ADMIN_SECRET=ada:{token}"
        return W.request(W.user(token), W.exchange("c1", line, input={"content": line}))

    assert json.loads(masked(conversation(TOKEN)).body) == conversation(as_seen(TOKEN))


@pytest.mark.parametrize(
    "encode",
    [
        lambda value: json.dumps(value, ensure_ascii=False),
        json.dumps,
        lambda value: json.dumps(value).replace("/", "\\/"),
        lambda value: json.dumps(value, ensure_ascii=False).replace("&", "\\u0026"),
    ],
)
@pytest.mark.parametrize("is_named_there", [False, True])
def test_a_secret_inside_printed_json_is_restored_in_that_spelling(encode, is_named_there):
    env = f"A=1\nDB_PASSWORD={PASSWORD}&9\n"
    printed = encode({"note": env if is_named_there else f"{PASSWORD}&9"})
    result = masked(W.request(W.user("Hello." if is_named_there else env, printed)))
    seen = json.loads(result.body)["messages"][0]["content"][1]
    assert PASSWORD[:5] not in seen["text"]
    assert json.loads(result.restore(json.dumps(seen).encode()))["text"] == printed


def test_a_secret_is_found_whichever_characters_an_encoder_wrote_by_number():
    printed = json.dumps({"note": f"A=1\nDB_PASSWORD={PASSWORD}+9\n"}).replace("+", "\\u002B")
    for text in (printed, printed[:-3]):
        assert PASSWORD[:5] not in as_seen(text)


def test_a_request_with_no_secret_is_the_very_same_object(wire):
    body = json.dumps(wire.request(wire.user("Hello."))).encode()
    assert masked(body, wire.name).body is body


def test_a_long_history_is_masked_alike_cold_and_warm():
    dice, turns = random.Random(5), []
    for number in range(60):
        secret = dice.choice(["none", "none", TOKEN, PASSWORD, MadeUp(number).github()])
        turns.append(W.exchange(f"c{number}", ENV if number == 40 else f"{secret} {'rope ' * 200}"))
        body = json.dumps(W.request(W.user("Go."), *turns)).encode()
        warm = masked(body)
    default_engine.cache_clear()
    cold = masked(body)
    assert warm.body == cold.body
    assert b"ghp_" not in warm.body and PASSWORD[:6].encode() not in warm.body
    assert [change.id for change in warm.changes] == [change.id for change in cold.changes]


def test_a_text_that_is_all_assignments_is_too_much_for_the_loop():
    pipeline = Engine().pipeline(json.dumps(W.request(W.user("key=" * 10_000))).encode(), "anthropic")
    pipeline.space.allowance = LOOP_ALLOWANCE
    with pytest.raises(OverAllowance):
        mask(pipeline, SecretSources(), Known(), b"")
