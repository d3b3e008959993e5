//! Which policy a route or a cluster gets, by the policies' names and their `proxy.match`.

use std::collections::{BTreeSet, HashMap};

use crate::settings::{SettingsError, ValidSettings};

/// Finds a request's policy by the names of its route and its cluster.
#[derive(Clone, Debug, Default)]
pub struct Selector {
    exact: HashMap<Vec<u8>, String>,
    /// The patterns that end in `*`, without it.
    prefixes: HashMap<Vec<u8>, String>,
    prefix_lengths: BTreeSet<usize>,
}

impl Selector {
    pub(super) fn add_name(&mut self, policy: &str) {
        self.exact.insert(policy.into(), policy.to_owned());
    }

    /// Adds a policy's `proxy.match`. Two policies cannot share a pattern, since one would never be used.
    pub(super) fn add_patterns(
        &mut self,
        policy: &str,
        settings: &ValidSettings,
    ) -> Result<(), SettingsError> {
        for pattern in settings.proxy.iter().flat_map(|proxy| &proxy.matches) {
            let earlier = match pattern.strip_suffix('*') {
                Some(prefix) => {
                    self.prefix_lengths.insert(prefix.len());
                    self.prefixes.insert(prefix.into(), policy.to_owned())
                }
                None => self.exact.insert(pattern.as_str().into(), policy.to_owned()),
            };
            if let Some(other) = earlier.filter(|other| other != policy) {
                let problem = format!("{pattern:?} already selects the policy {other:?}");
                return Err(SettingsError::new(problem).under("match").under("proxy"));
            }
        }
        Ok(())
    }

    /// The name of the policy. The route's whole name counts first, then the cluster's, then the longest
    /// pattern that either begins with. `cluster` is read only if it is needed.
    pub fn select(&self, route: &[u8], cluster: impl FnOnce() -> Vec<u8>) -> Option<&str> {
        if let Some(policy) = self.exact.get(route) {
            return Some(policy);
        }
        let cluster = cluster();
        let by_prefix = |length: &usize| {
            [route, &cluster].into_iter().find_map(|name| self.prefixes.get(name.get(..*length)?))
        };
        let policy =
            self.exact.get(&cluster).or_else(|| self.prefix_lengths.iter().rev().find_map(by_prefix));
        policy.map(String::as_str)
    }
}
