//! DIGEST-MD5 (RFC 2831), both sides, with `qop=auth` only.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use md5::{Digest, Md5};
use rand::{CryptoRng, RngExt};
use subtle::ConstantTimeEq;

use super::Failure;
use crate::config::security::{Login, Users};

/// The RFC's bound on a response.
const TOKEN_BYTES_MAX: usize = 4096;
const FIRST_USE: &str = "00000001";

/// ZooKeeper fixes these names, so that a login for one port is of no use at the other.
#[derive(Clone, Copy)]
pub struct Service {
    realm: &'static str,
    uri: &'static str,
}

pub const CLIENTS: &Service = &Service {
    realm: "zk-sasl-md5",
    uri: "zookeeper/zk-sasl-md5",
};
pub const MEMBERS: &Service = &Service {
    realm: "zk-quorum-sasl-md5",
    uri: "zookeeper-quorum/zk-quorum-sasl-md5",
};

/// The server's side.
pub struct Challenge {
    service: &'static Service,
    nonce: String,
}

impl Challenge {
    pub fn new(service: &'static Service, rng: &mut impl CryptoRng) -> Challenge {
        Challenge {
            service,
            nonce: nonce(rng),
        }
    }

    pub fn token(&self) -> Vec<u8> {
        let (realm, nonce) = (self.service.realm, &self.nonce);
        format!(r#"realm="{realm}",nonce="{nonce}",charset=utf-8,algorithm=md5-sess"#).into()
    }

    /// Returns the user, and the token which shows that the server knows the password too.
    pub fn check(self, response: &[u8], users: &Users) -> Result<(String, Vec<u8>), Failure> {
        let fields = Fields::parse(response)?;
        let (user, uri) = (fields.need("username")?, fields.need("digest-uri")?);
        let realm = fields.get("realm").unwrap_or_default();
        if fields.need("nonce")? != self.nonce
            || fields.need("nc")? != FIRST_USE
            || !["", self.service.realm].contains(&realm)
            || !uri.eq_ignore_ascii_case(self.service.uri)
        {
            let uri = self.service.uri;
            return Err(Failure(format!(
                "its response is not to this challenge, or not for {uri}"
            )));
        }
        if fields.get("qop").is_some_and(|qop| qop != "auth") {
            return Err("it asks for a security layer; use qop=auth, and TLS".into());
        }
        // An unknown user costs the same work, so that timing does not show who exists.
        let password = users.get(user);
        let inputs = Inputs {
            user,
            realm,
            password: password.map_or("", |password| &password.0),
            nonce: &self.nonce,
            cnonce: fields.need("cnonce")?,
            authzid: fields.get("authzid"),
            uri,
        };
        match (
            is_same(&inputs.response(), fields.need("response")?),
            password,
        ) {
            (true, Some(_)) => Ok((user.into(), format!("rspauth={}", inputs.proof()).into())),
            (false, Some(_)) => Err(Failure(format!("the password for {user:?} is wrong"))),
            (_, None) => Err(Failure(format!("the JAAS file has no user {user:?}"))),
        }
    }
}

/// The client's side.
pub struct Response {
    pub token: Vec<u8>,
    proof: String,
}

impl Response {
    pub fn new(
        service: &Service,
        challenge: &[u8],
        login: &Login,
        rng: &mut impl CryptoRng,
    ) -> Result<Response, Failure> {
        let (fields, cnonce) = (Fields::parse(challenge)?, nonce(rng));
        let inputs = Inputs {
            user: &login.user,
            realm: service.realm,
            password: &login.password.0,
            nonce: fields.need("nonce")?,
            cnonce: &cnonce,
            authzid: None,
            uri: service.uri,
        };
        let quoted = |text: &str| text.replace('\\', r"\\").replace('"', r#"\""#);
        let token = format!(
            r#"charset=utf-8,username="{}",realm="{}",nonce="{}",nc={FIRST_USE},cnonce="{cnonce}",digest-uri="{}",response={},qop=auth"#,
            quoted(inputs.user),
            inputs.realm,
            quoted(inputs.nonce),
            inputs.uri,
            inputs.response(),
        );
        Ok(Response {
            token: token.into(),
            proof: inputs.proof(),
        })
    }

    pub fn confirm(&self, token: &[u8]) -> Result<(), Failure> {
        match is_same(&self.proof, Fields::parse(token)?.need("rspauth")?) {
            true => Ok(()),
            false => Err("it does not know this member's password".into()),
        }
    }
}

struct Inputs<'a> {
    user: &'a str,
    realm: &'a str,
    password: &'a str,
    nonce: &'a str,
    cnonce: &'a str,
    authzid: Option<&'a str>,
    uri: &'a str,
}

impl Inputs<'_> {
    fn response(&self) -> String {
        self.value("AUTHENTICATE")
    }

    fn proof(&self) -> String {
        self.value("")
    }

    fn value(&self, method: &str) -> String {
        let (nonce, cnonce) = (self.nonce, self.cnonce);
        let login = [self.user, self.realm, self.password].map(latin1_if_possible);
        let mut a1 = Md5::digest(login.join(&b':')).to_vec();
        for part in [nonce, cnonce].into_iter().chain(self.authzid) {
            a1.push(b':');
            a1.extend(part.bytes());
        }
        let (a1, a2) = (hex_md5(a1), hex_md5(format!("{method}:{}", self.uri)));
        hex_md5(format!("{a1}:{nonce}:{FIRST_USE}:{cnonce}:auth:{a2}"))
    }
}

/// The RFC asks for this, so that HTTP's password files could be shared.
fn latin1_if_possible(text: &str) -> Vec<u8> {
    let bytes: Result<_, _> = text.chars().map(u8::try_from).collect();
    bytes.unwrap_or_else(|_| text.into())
}

fn hex_md5(bytes: impl AsRef<[u8]>) -> String {
    format!("{:032x}", u128::from_be_bytes(Md5::digest(bytes).into()))
}

fn is_same(ours: &str, theirs: &str) -> bool {
    ours.as_bytes().ct_eq(theirs.as_bytes()).into()
}

fn nonce(rng: &mut impl CryptoRng) -> String {
    BASE64_STANDARD.encode(rng.random::<[u8; 30]>())
}

/// `key=value` or `key="value"`, with commas between them.
struct Fields(BTreeMap<String, String>);

impl Fields {
    fn parse(token: &[u8]) -> Result<Fields, Failure> {
        let text = (token.len() <= TOKEN_BYTES_MAX).then(|| str::from_utf8(token).ok());
        let fields = text.flatten().and_then(Fields::split);
        fields.ok_or("its token is not DIGEST-MD5".into())
    }

    fn split(mut text: &str) -> Option<Fields> {
        let mut fields = BTreeMap::new();
        loop {
            text = text.trim_start_matches([',', ' ', '\t', '\r', '\n']);
            if text.is_empty() {
                return Some(Fields(fields));
            }
            let (key, rest) = text.split_once('=')?;
            let mut value = String::new();
            text = if let Some(quoted) = rest.trim_start().strip_prefix('"') {
                let mut chars = quoted.chars();
                loop {
                    value.push(match chars.next()? {
                        '"' => break chars.as_str(),
                        '\\' => chars.next()?,
                        other => other,
                    });
                }
            } else {
                let (bare, rest) = rest.split_once(',').unwrap_or((rest, ""));
                value.push_str(bare.trim());
                rest
            };
            if fields
                .insert(key.trim().to_ascii_lowercase(), value)
                .is_some()
            {
                return None;
            }
        }
    }

    fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    fn need(&self, key: &str) -> Result<&str, Failure> {
        self.get(key)
            .ok_or_else(|| Failure(format!("its DIGEST-MD5 token has no {key}")))
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use rand::rngs::StdRng;

    use super::*;
    use crate::config::security::Secret;

    #[test]
    fn the_example_of_the_rfc_holds() {
        let inputs = Inputs {
            user: "chris",
            realm: "elwood.innosoft.com",
            password: "secret",
            nonce: "OA6MG9tEQGm2hh",
            cnonce: "OA6MHXh6VqTrRk",
            authzid: None,
            uri: "imap/elwood.innosoft.com",
        };
        assert_eq!(inputs.response(), "d388dad90d4bbd760a152321f2143af7");
        assert_eq!(inputs.proof(), "ea40f60335c427b5527b84dbabcdfffd");
    }

    #[test]
    fn only_the_right_answer_to_this_very_challenge_passes() {
        let rng = &mut StdRng::seed_from_u64(1);
        let users = Users::from([(r#"a"b"#.into(), Secret("right".into()))]);
        let mut attempt = |service, user: &str, password: &str, is_replay| {
            let login = Login {
                user: user.into(),
                password: Secret(password.into()),
            };
            let [first, second] = [(); 2].map(|()| Challenge::new(MEMBERS, rng));
            let response = Response::new(service, &first.token(), &login, rng).unwrap();
            let (_, proof) =
                if is_replay { second } else { first }.check(&response.token, &users)?;
            assert!(response.confirm(b"rspauth=00").is_err());
            response.confirm(&proof)
        };
        attempt(MEMBERS, r#"a"b"#, "right", false).unwrap();
        for (service, user, password, is_replay, why) in [
            (MEMBERS, r#"a"b"#, "wrong", false, "is wrong"),
            (MEMBERS, "nobody", "", false, "no user"),
            (MEMBERS, r#"a"b"#, "right", true, "this challenge"),
            (CLIENTS, r#"a"b"#, "right", false, "not for"),
        ] {
            let failure = attempt(service, user, password, is_replay).unwrap_err();
            assert!(failure.0.contains(why), "{failure}");
        }
    }
}
