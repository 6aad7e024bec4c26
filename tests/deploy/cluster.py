"""Two replicas behind nginx, on one PostgreSQL and one Valkey, set up with the files in deploy/."""

import asyncio
import contextlib
import ssl
import subprocess
from pathlib import Path

import aiohttp
import trustme

from tests.proxy.gateway.services import eventually, free_port, listening, program
from tests.proxy.gateway.support import HELD_KEY, KeysCommand, is_ready
from tests.serving import serving

DEPLOY = Path(__file__).parents[2] / "deploy"
ADMIN_TOKEN = "a-made-up-admin-token"
PROXY_SECRET = "a-made-up-proxy-secret"


def adapted(name, replacements):
    text = (DEPLOY / name).read_text()
    for old, new in replacements.items():
        assert old in text
        text = text.replace(old, str(new))
    return text


class Cluster(contextlib.AsyncExitStack):
    def __init__(self, folder, upstream, database_url, valkey_url, more="", signs_on=False):
        super().__init__()
        self.folder, self.database_url = folder, database_url
        self.ports = [free_port(), free_port()]
        # The running replicas, and all that have ever run.
        self.replicas, self.history = {}, []
        self.config = folder / "fairlead.toml"
        # The shipped host tells Fairlead its provider, and the stand-in's does not.
        text = adapted(
            "fairlead.toml", {'"https://api.anthropic.com"': f'"{upstream}"\nprovider = "anthropic"'}
        )
        if signs_on:
            ordinary, heading, commented = text.partition("# [auth_proxies.web]")
            text = ordinary + (heading + commented).replace("# ", "")
        self.config.write_text(text + more)
        self.env = {
            "ANTHROPIC_API_KEY": HELD_KEY,
            "FAIRLEAD_ADMIN_TOKEN": ADMIN_TOKEN,
            "OAUTH2_PROXY_BASIC_AUTH_PASSWORD": PROXY_SECRET,
            "FAIRLEAD_DATABASE_URL": database_url,
            "FAIRLEAD_VALKEY_URL": valkey_url,
        }
        self.keys = KeysCommand("--config", folder / "keys.toml")
        (folder / "keys.toml").write_text(f'database_url = "{database_url}"\ndata_dir = "operator"\n')

    async def start(self):
        await self._start_nginx()
        await asyncio.gather(*map(self._start_replica, self.ports))

    async def restart(self, port):
        """The successor gets an empty data directory, as a new pod does."""
        await self.stop(port)
        await self._start_replica(port)

    async def stop(self, port):
        process = self.replicas.pop(port).process
        process.terminate()
        assert await asyncio.to_thread(process.wait, 60) == 0

    async def _start_replica(self, port):
        home = self.folder / f"replica-{port}-{len(self.history)}"
        starting = serving(home, "--port", str(port), "--config", self.config, env=self.env)
        replica = self.replicas[port] = await asyncio.to_thread(self.enter_context, starting)
        self.history.append(replica)
        await eventually(lambda: is_ready(replica.url))

    async def _start_nginx(self):
        port, authority, folder = free_port(), trustme.CA(), self.folder
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "tls.pem")
        site = {
            "listen 443": f"listen 127.0.0.1:{port}",
            "127.0.0.1:8787 ": f"127.0.0.1:{self.ports[0]} ",
            "127.0.0.1:8788 ": f"127.0.0.1:{self.ports[1]} ",
            "/etc/fairlead/tls/chain.pem": folder / "tls.pem",
            "/etc/fairlead/tls/key.pem": folder / "tls.pem",
            "/var/log/nginx": folder,
        }
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        (folder / "nginx.conf").write_text(
            "daemon off; master_process off; pid nginx.pid; events {}\nhttp { access_log off;\n"
            + "".join(f"{kind}_temp_path {kind};\n" for kind in kinds)
            + adapted("nginx.conf", site)
            + "}"
        )
        nginx = subprocess.Popen([program("nginx"), "-p", folder, "-c", "nginx.conf", "-e", "stderr"])
        self.callback(nginx.wait)
        self.callback(nginx.terminate)
        await eventually(lambda: listening(port))

        self.tls, self.url = ssl.create_default_context(), f"https://127.0.0.1:{port}"
        authority.configure_trust(self.tls)
        client = aiohttp.ClientSession(self.url, connector=aiohttp.TCPConnector(ssl=self.tls))
        self.client = await self.enter_async_context(client)

    def post(self, key, body):
        return self.client.post("/anthropic/v1/messages", json=body, headers={"x-api-key": key})

    async def answered_by(self, responses):
        """For each response, the URL of the replica that logged it."""
        wanted = [response.headers["x-fairlead-request-id"] for response in responses]

        def look():
            logged = {
                line["request_id"]: each.url for each in self.history for line in each.events("request")
            }
            return all(each in logged for each in wanted) and [logged[each] for each in wanted]

        return await eventually(look)
