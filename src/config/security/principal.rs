//! Kerberos principals, and the rules that turn one into a `sasl` id.

use regex_lite::Regex;

use crate::config::message::ConfigError;
use crate::config::sources::Settings;

/// `service[/host]@realm`, or any name without an `@`.
pub struct Principal<'a> {
    pub service: &'a str,
    pub host: Option<&'a str>,
    pub realm: Option<&'a str>,
}

impl<'a> Principal<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let Some((name, realm)) = text.split_once('@') else {
            return Some(Principal {
                service: text,
                host: None,
                realm: None,
            });
        };
        let (service, host) = match name.split_once('/') {
            Some((service, host)) => (service, Some(host)),
            None => (name, None),
        };
        let is_sound = !realm.contains(['/', '@']) && !host.is_some_and(|it| it.contains('/'));
        is_sound.then_some(Principal {
            service,
            host,
            realm: Some(realm),
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Shortening {
    /// `security.auth_to_local`
    rules: Vec<Rule>,
    default_realm: String,
    /// `kerberos.removeHostFromPrincipal`
    remove_host: bool,
    /// `kerberos.removeRealmFromPrincipal`
    remove_realm: bool,
}

#[derive(Clone, Debug, PartialEq)]
enum Rule {
    /// The first component of a principal in the default realm.
    Default,
    /// `RULE:[components:format](filter)s/from/to/g`
    Custom {
        components: usize,
        format: String,
        filter: Option<Pattern>,
        substitution: Option<(Pattern, String)>,
        is_global: bool,
    },
}

#[derive(Clone, Debug)]
struct Pattern(Regex);

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_str() == other.0.as_str()
    }
}

impl Shortening {
    pub(super) fn read(settings: &Settings, default_realm: String) -> Result<Self, ConfigError> {
        let is_set = |key| settings.if_true(key).map(|setting| setting.is_some());
        Ok(Shortening {
            rules: match settings.filled("security.auth_to_local") {
                Some(setting) => rules(&setting.value).ok_or_else(|| {
                    setting.error(
                        "write rules such as RULE:[2:$1@$0](.*@EXAMPLE.COM)s/@.*// DEFAULT, \
                         with no look-around or back-reference in their patterns",
                    )
                })?,
                None => vec![Rule::Default],
            },
            default_realm,
            remove_host: is_set("kerberos.removeHostFromPrincipal")?,
            remove_realm: is_set("kerberos.removeRealmFromPrincipal")?,
        })
    }

    /// The `sasl` id of someone who has logged in as `name`. A name that no rule takes stays whole,
    /// so another realm's `admin` is never this one's.
    pub fn apply(&self, name: &str) -> String {
        self.shorten(name).unwrap_or_else(|| name.to_owned())
    }

    fn shorten(&self, name: &str) -> Option<String> {
        let principal = Principal::parse(name)?;
        let (realm, host) = (principal.realm?, principal.host);
        let parts = Vec::from_iter([realm, principal.service].into_iter().chain(host));
        let mut rules = self.rules.iter();
        let mut id = rules.find_map(|rule| rule.apply(&parts, &self.default_realm))?;
        if id.contains(['/', '@']) {
            return None;
        }
        if let Some(host) = host.filter(|_| !self.remove_host) {
            id.extend(["/", host]);
        }
        if !self.remove_realm {
            id.extend(["@", realm]);
        }
        Some(id)
    }
}

impl Rule {
    /// `parts` are the realm, then the components.
    fn apply(&self, parts: &[&str], default_realm: &str) -> Option<String> {
        let Rule::Custom {
            components,
            format,
            filter,
            substitution,
            is_global,
        } = self
        else {
            return (parts[0] == default_realm).then(|| parts[1].to_owned());
        };
        if parts.len() - 1 != *components {
            return None;
        }
        let mut base = String::new();
        for (index, text) in references(format)? {
            base.extend([index.map_or("", |index| parts[index]), text]);
        }
        if filter.as_ref().is_some_and(|it| !it.0.is_match(&base)) {
            return None;
        }
        Some(match substitution {
            Some((from, to)) => from.0.replacen(&base, usize::from(!is_global), to).into(),
            None => base,
        })
    }
}

fn rules(mut text: &str) -> Option<Vec<Rule>> {
    const SYNTAX: &str =
        r"^(?:DEFAULT|RULE:\[(\d+):([^\]]*)\](?:\(([^)]*)\))?(?:s/([^/]*)/([^/]*)/(g)?)?)\s*";
    let syntax = Regex::new(SYNTAX).expect("it is well formed");
    let pattern = |text: &str| Regex::new(text).ok().map(Pattern);
    let mut rules = Vec::new();
    while !text.is_empty() {
        let found = syntax.captures(text)?;
        text = &text[found[0].len()..];
        let part = |index| found.get(index).map(|part| part.as_str());
        let (Some(components), Some(format)) = (part(1), part(2)) else {
            rules.push(Rule::Default);
            continue;
        };
        let components = components.parse().ok()?;
        let is_past_end = |(index, _): &(_, _)| *index > Some(components);
        if references(format)?.iter().any(is_past_end) {
            return None;
        }
        rules.push(Rule::Custom {
            components,
            format: format.to_owned(),
            filter: match part(3) {
                Some(filter) => Some(pattern(&format!("^(?:{filter})$"))?),
                None => None,
            },
            substitution: match part(4).zip(part(5)) {
                Some((from, to)) => Some((pattern(from)?, braced(to)?)),
                None => None,
            },
            is_global: part(6).is_some(),
        });
    }
    Some(rules)
}

/// Cuts text at each `$N`, into N and the text after it. The first piece has no N.
fn references(text: &str) -> Option<Vec<(Option<usize>, &str)>> {
    let mut pieces = text.split('$');
    let first = pieces.next().map(|text| Some((None, text)));
    let rest = pieces.map(|piece| {
        let text = piece.trim_start_matches(|c: char| c.is_ascii_digit());
        Some((Some(piece[..piece.len() - text.len()].parse().ok()?), text))
    });
    first.into_iter().chain(rest).collect()
}

/// Java ends `$1` at the last digit. The regex library would take the letters after it for a name.
fn braced(replacement: &str) -> Option<String> {
    let pieces = references(replacement)?.into_iter();
    let piece = |(index, text): (Option<usize>, &str)| {
        let group = index.map(|index| format!("${{{index}}}"));
        group.unwrap_or_default() + &text.replace('\\', "")
    };
    Some(pieces.map(piece).collect())
}
