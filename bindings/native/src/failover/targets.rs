//! A fail-over's list of targets, and their policies in its registry.

use std::sync::Arc;

use parking_lot::Mutex;
use tripline::host::{Failover, TargetId};
use tripline::{OneLine, SettingsError};

use super::routed::{ListedTarget, NamedValue, Router, TargetList};
use crate::{Policy, Registry};

/// What the clones of a fail-over share, whatever the type of its targets.
pub(crate) struct SharedFailover {
    /// The policy that calls are made through. It has the [`Router`].
    pub own: Policy,
    pub registry: Registry,
    /// The next id for a target. It is locked while the list changes, so that changes take turns.
    next_id: Mutex<u32>,
}

impl SharedFailover {
    pub fn new(registry: &Registry, name: &str, values: Vec<NamedValue>) -> Result<Self, SettingsError> {
        let mut next_id = 0;
        let targets = resolve(registry, name, values, &[], &mut next_id)?;
        let (own, seed) = registry.policy_outside(name)?;
        let mut core = Failover::new(own.settings(), seed, own.shared.clock.now());
        core.set_targets(targets.iter().map(|target| target.id));
        own.shared.lock().router = Some(Box::new(Router { core, targets }));
        Ok(Self { own, registry: registry.clone(), next_id: Mutex::new(next_id) })
    }

    pub fn targets(&self) -> TargetList {
        self.with_router(|router| Arc::clone(&router.targets))
    }

    /// Takes new targets or, with `None`, looks up the present ones' policies again.
    pub fn set_targets(&self, values: Option<Vec<NamedValue>>) -> Result<(), SettingsError> {
        let mut next_id = self.next_id.lock();
        let former = self.targets();
        let values = values.unwrap_or_else(|| former.iter().map(|target| target.named.clone()).collect());
        let targets = resolve(&self.registry, self.own.name(), values, &former, &mut next_id)?;
        if self.own.shared.lock().core.is_draining() {
            targets.iter().for_each(|target| {
                target.policy.shared.lend(&mut target.policy.shared.lock(), tripline::Policy::drain)
            });
        }
        self.with_router(|router| {
            router.core.set_targets(targets.iter().map(|target| target.id));
            router.targets = targets;
        });
        // The former targets' destructors may use the fail-over, so they run after this.
        drop(next_id);
        Ok(())
    }

    /// Follows the registry's new config. If that lacks the name, the fail-over keeps its last settings.
    pub fn reload(&self) {
        let Some(settings) = self.registry.config().find(self.own.name()).cloned() else { return };
        self.own.with_core(|core, now| core.reconfigure(settings.clone(), now));
        self.with_router(|router| router.core.reconfigure(settings, self.own.shared.clock.now()));
        // It can fail only if another reload has just taken the name away.
        let _ = self.set_targets(None);
    }

    pub fn drain_targets(&self) {
        for target in self.targets().iter() {
            target.policy.start_drain();
        }
    }

    fn with_router<T>(&self, act: impl FnOnce(&mut Router) -> T) -> T {
        act(self.own.shared.lock().router())
    }
}

/// Finds each target's policy. One that stays keeps its id, and so what the core knows of its health.
fn resolve(
    registry: &Registry,
    name: &str,
    values: Vec<NamedValue>,
    former: &[Arc<ListedTarget>],
    next_id: &mut u32,
) -> Result<TargetList, SettingsError> {
    let invalid = |problem: String| SettingsError::new(problem).under("targets");
    if values.is_empty() {
        return Err(invalid(format!("the fail-over {} needs at least one", OneLine(name))));
    }
    let config = registry.config();
    let mut targets: Vec<Arc<ListedTarget>> = Vec::new();
    for named in values {
        if targets.iter().any(|target| target.named.name == named.name) {
            return Err(invalid(format!("the name {} is given twice", OneLine(&named.name))));
        }
        let own_name = format!("{name}/{}", named.name);
        let policy = if config.declares(&own_name) {
            registry.get(&own_name)?
        } else {
            registry.get_target(name, &named.name)?
        };
        let known = former.iter().find(|target| {
            target.named.name == named.name && Arc::ptr_eq(&target.policy.shared, &policy.shared)
        });
        let id = known.map_or(TargetId(*next_id), |target| target.id);
        *next_id = next_id.wrapping_add(1);
        targets.push(Arc::new(ListedTarget { id, named, policy }));
    }
    Ok(targets.into())
}
