"""An issuer on loopback whose keys a test holds, so that it can make tokens that no real issuer would."""

import time

import jwt
from aiohttp import web
from cryptography.hazmat.primitives.asymmetric import ec, rsa

AUDIENCE = "fairlead"


def new_key(algorithm="ES256"):
    return (
        rsa.generate_private_key(65537, 2048)
        if algorithm == "RS256"
        else ec.generate_private_key(ec.SECP256R1())
    )


class Issuer:
    def __init__(self):
        self.keys, self.fetches, self.down = {"one": new_key()}, 0, False
        # The algorithm that a key is published for, by its id.
        self.declared = {}
        self.app = web.Application()
        self.app.router.add_get("/.well-known/openid-configuration", self._discovery)
        self.app.router.add_get("/jwks", self._jwks)

    def settings(self, **more):
        return {"issuer": self.url, "audience": AUDIENCE, "algorithms": ["ES256"], **more}

    def token(self, kid="one", key=None, algorithm="ES256", typ="JWT", **claims):
        claims = {"iss": self.url, "aud": AUDIENCE, "sub": "ada", "exp": time.time() + 600, **claims}
        key = None if algorithm == "none" else key or self.keys[kid]
        given = {name: value for name, value in claims.items() if value is not None}
        return jwt.encode(given, key, algorithm, {"typ": typ} | ({"kid": kid} if kid else {}))

    async def _discovery(self, _):
        return web.json_response({"issuer": self.url, "jwks_uri": f"{self.url}/jwks"})

    async def _jwks(self, _):
        self.fetches += 1
        keys = []
        for kid, key in self.keys.items():
            algorithm = jwt.get_algorithm_by_name("RS256" if isinstance(key, rsa.RSAPrivateKey) else "ES256")
            keys.append(algorithm.to_jwk(key.public_key(), as_dict=True) | {"kid": kid})
            if kid in self.declared:
                keys[-1]["alg"] = self.declared[kid]
        return web.json_response({"keys": keys}, status=503 if self.down else 200)
