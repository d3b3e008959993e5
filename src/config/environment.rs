//! What a config is read with, besides its files.

use indexmap::IndexMap;

use crate::base::value::Value;

pub(super) const APPLICATION_JSON: &str = "SPRING_APPLICATION_JSON";

/// The environment variables and the active profiles that a config is read with.
///
/// Variables fill placeholders. As in Spring, one such as `RESILIENCE4J_RETRY_INSTANCES_USERS_MAXATTEMPTS`
/// also overrides the key that it spells.
#[derive(Clone, Debug, Default)]
pub struct Environment {
    pub(super) variables: IndexMap<String, String>,
    pub(super) profiles: Vec<String>,
    /// The document in `SPRING_APPLICATION_JSON`, or its syntax error.
    pub(super) application_json: Option<Result<Value, String>>,
}

impl Environment {
    /// Without `profiles`, those of `SPRING_PROFILES_ACTIVE` or `spring.profiles.active` are active.
    /// Each may be a list with commas.
    pub fn new(variables: impl IntoIterator<Item = (String, String)>, profiles: Vec<String>) -> Self {
        let variables: IndexMap<_, _> = variables.into_iter().collect();
        let json = variables.get(APPLICATION_JSON).filter(|text| !text.trim().is_empty());
        let application_json = json.map(|text| match serde_json::from_str(text) {
            Ok(document @ Value::Map(_)) => Ok(document),
            Ok(other) => Err(format!("got {other}")),
            Err(error) => Err(error.to_string()),
        });
        Self { variables, profiles, application_json }
    }

    /// This process's environment.
    #[cfg(feature = "file")]
    pub fn of_process(profiles: Vec<String>) -> Self {
        let variables = std::env::vars_os()
            .map(|(name, value)| (name.to_string_lossy().into(), value.to_string_lossy().into()));
        Self::new(variables, profiles)
    }

    /// The variable for a key. Spring finds `a.b-c` in the variables `A_BC` and `A_B_C` too.
    pub(super) fn variable(&self, key: &str) -> Option<&str> {
        let upper = key.to_ascii_uppercase().replace('.', "_");
        let spellings = [key, &upper.replace('-', ""), &upper.replace('-', "_")];
        spellings.into_iter().find_map(|spelling| self.variables.get(spelling)).map(String::as_str)
    }
}
