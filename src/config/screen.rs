//! Deals with the keys that are not implemented: unknown, pending and refused ones.

use super::keys::{self, Treatment};
use super::message::{ConfigError, Warning, escaped};
use super::setting::Setting;
use super::sources::Settings;

/// Returns a refusal for each key that stops the start.
pub fn screen(settings: &Settings, warnings: &mut Vec<Warning>) -> Vec<ConfigError> {
    let mut refusals = Vec::new();
    for (key, setting) in settings.iter() {
        match keys::treatment(key) {
            None => warnings.push(unknown(key, setting)),
            Some(Treatment::Pending { harmless }) if !is_harmless(setting, harmless) => {
                warnings.push(setting.warning("ringkeeper does not act on this setting yet"));
            }
            Some(Treatment::Refused { feature, harmless }) if !is_harmless(setting, harmless) => {
                let other = harmless
                    .first()
                    .map(|value| format!(" or set it to {value}"));
                refusals.push(setting.error(format!(
                    "ringkeeper does not support {feature}, and will not start as if it did; \
                     remove the setting{}",
                    other.unwrap_or_default()
                )));
            }
            Some(_) => {}
        }
    }
    refusals
}

/// The keys that a start passes over in silence.
pub fn ignored(settings: &Settings) -> Vec<Warning> {
    let note = |(key, setting): (_, &Setting)| match keys::treatment(key)? {
        Treatment::Ignored { reason } => Some(setting.key_warning(reason)),
        _ => None,
    };
    settings.iter().filter_map(note).collect()
}

fn is_harmless(setting: &Setting, harmless: &[&str]) -> bool {
    setting.value.is_empty()
        || harmless
            .iter()
            .any(|value| value.eq_ignore_ascii_case(&setting.value))
}

fn unknown(key: &str, setting: &Setting) -> Warning {
    let hint = keys::suggest(key).map(|name| format!("; did you mean {}?", escaped(&name)));
    setting.key_warning(&format!(
        "is not a known key and has no effect{}",
        hint.unwrap_or_default()
    ))
}
