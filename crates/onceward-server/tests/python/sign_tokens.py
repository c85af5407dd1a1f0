"""Prints a public key and a token that it verifies, for each algorithm that the server takes."""

import json
import time

import jwt
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

rsa_key = rsa.generate_private_key(65537, 2048)
private_keys = {
    "RS256": rsa.generate_private_key(65537, 2048),
    **dict.fromkeys(["RS384", "RS512", "PS256", "PS384", "PS512"], rsa_key),
    "ES256": ec.generate_private_key(ec.SECP256R1()),
    "ES384": ec.generate_private_key(ec.SECP384R1()),
    "EdDSA": ed25519.Ed25519PrivateKey.generate(),
}
claims = {
    "iss": "shop",
    "aud": "onceward",
    "sub": "cus_1",
    "exp": int(time.time()) + 3600,
}
keys, tokens = [], []
for name, key in private_keys.items():
    public = jwt.get_algorithm_by_name(name).to_jwk(key.public_key(), as_dict=True)
    keys.append({**public, "kid": name, "alg": name})
    tokens.append(jwt.encode(claims, key, name, headers={"kid": name}))
print(json.dumps({"keys": keys, "tokens": tokens}))
