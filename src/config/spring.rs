//! Spring's `resilience4j.<module>.<configs or instances>.<name>` blocks.

use super::block::{Block, Blocks, PARENT, Target, UnknownKey, block_of};
use super::inherit::{Inheritance, Parent, inherit};
use super::modules::Module;
use super::walk::Leaf;
use super::{DEFAULT, Drafts, Reader, differences, names};
use crate::base::text::{listed, same_word};
use crate::settings::{Allowed, Bulkhead, Key, Settings, SettingsError, WindowType};

pub(super) const ROOT: &str = "resilience4j";
/// `backends` and `limiters` are older names for `instances`.
pub(super) const GROUPS: [&str; 4] = ["configs", "instances", "backends", "limiters"];
const POOL_CAP: &str = "bulkhead.maxConcurrentCalls";

#[derive(Default)]
struct ModuleBlocks {
    configs: Blocks,
    instances: Blocks,
}

#[derive(Default)]
pub(super) struct Dialect([ModuleBlocks; Module::ALL.len()]);

impl Dialect {
    pub fn read(
        &mut self,
        leaf: &Leaf<'_>,
        below: &[&str],
        cx: &mut Reader<'_>,
    ) -> Result<(), SettingsError> {
        let word = |at: usize| below.get(at).copied().unwrap_or_default();
        let module = Module::ALL.into_iter().find(|module| same_word(module.name(), word(0)));
        let group = GROUPS.iter().position(|group| same_word(group, word(1)));
        match (module, group, below) {
            (Some(module), Some(group), [_, _, name, keys @ ..]) => {
                let ModuleBlocks { configs, instances } = &mut self.0[module as usize];
                let blocks = if group == 0 { configs } else { instances };
                read_key(module, block_of(blocks, name, leaf, keys.len())?, leaf, keys, cx)?;
            }
            (_, _, []) | (Some(_), _, [_]) | (Some(_), Some(_), _) => note_misplaced_value(leaf, cx),
            (Some(_), None, _) => match differences::not_honoured(word(1)) {
                Some(why) => cx.notice(&leaf.path, why),
                None => cx.unknown(&leaf.path, word(1), &GROUPS[..2]),
            },
            (None, ..) => cx.unknown(&leaf.path, word(0), &Module::ALL.map(Module::name)),
        }
        Ok(())
    }

    pub fn build(&self, drafts: &mut Drafts, cx: &mut Reader<'_>) -> Result<(), SettingsError> {
        let mut named_configs = Vec::new();
        for module in Module::ALL {
            named_configs.extend(self.build_module(module, drafts, cx)?);
        }
        // These come last, because a name that they add starts from every module's default.
        for NamedConfig { module, name, block, settings, is_inherited } in named_configs {
            cx.count_copy(drafts.undeclared_bulk(), &block.path)?;
            if is_inherited && !drafts.declared.contains_key(name) {
                let start = drafts.undeclared.clone().unwrap_or_default();
                module.transfer(settings, drafts.implied.entry(name.to_owned()).or_insert(start));
            } else {
                module.transfer(settings, drafts.get_or_declare(Some(name))?);
                drafts.note_origin(name, module.part().name, &block.path);
            }
        }
        Ok(())
    }

    /// Gives a notice for each `configs.default` that some declared names do not get.
    pub fn note_unused_defaults(&self, drafts: &Drafts, cx: &mut Reader<'_>) {
        for (module, blocks) in Module::ALL.into_iter().zip(&self.0) {
            let Some(default) = blocks.configs.get(DEFAULT) else { continue };
            let without_it = drafts.declared.iter().filter(|(_, settings)| !module.is_on(settings));
            let names = listed(without_it.map(|(name, _)| name.as_str()));
            if !names.is_empty() {
                let message = format!("does not apply to the names that only other modules declare: {names}");
                cx.notice(&default.path, &message);
            }
        }
    }

    /// Adds a module's instances and its default to the policies. Returns its configs that have no instance.
    fn build_module(
        &self,
        module: Module,
        drafts: &mut Drafts,
        cx: &mut Reader<'_>,
    ) -> Result<Vec<NamedConfig<'_>>, SettingsError> {
        let ModuleBlocks { configs, instances } = &self.0[module as usize];
        let rules = ModuleRules { module, configs, root: root_settings(module, configs, cx)? };
        let built = inherit(configs, &rules, cx)?;
        let plain = &self.0[Module::Bulkhead as usize];
        let mut is_inherited = vec![false; built.len()];

        for (name, block) in instances {
            // A breaker without `baseConfig` inherits from the config of its own name.
            let uses_own_name = module == Module::Breaker && block.get(PARENT).is_none();
            let same_name = if uses_own_name { configs.get_index_of(name) } else { None };
            let parent =
                if same_name.is_some() { same_name } else { rules.base(block, name != DEFAULT, cx)? };
            let mut base = parent.map_or(&rules.root, |at| &built[at]);
            let without_parent;
            if let Some(config) = same_name.map(|at| &configs[at])
                && let Some(entry) = config.get(PARENT)
            {
                cx.notice(
                    &entry.path,
                    "as in Resilience4j, the instance of the same name does not follow this",
                );
                without_parent = config.apply_to(&rules.root, cx)?;
                base = &without_parent;
            }
            if let Some(at) = parent {
                is_inherited[at] = true;
            }
            let settings = rules.apply(block, base, cx)?;
            if let Some(settings) = rules.complete(block, settings, plain.instances.contains_key(name), cx)? {
                rules.place(block, settings, Some(name), drafts, cx)?;
            }
        }

        for block in configs.values() {
            if let Some(at) = block.parent(cx)?.and_then(|parent| configs.get_index_of(&parent)) {
                is_inherited[at] = true;
            }
        }
        let mut named_configs = Vec::new();
        for (((name, block), settings), is_inherited) in configs.iter().zip(built).zip(is_inherited) {
            let has_plain_bulkhead = plain.configs.contains_key(name);
            if name == DEFAULT {
                if let Some(settings) = rules.complete(block, settings, has_plain_bulkhead, cx)? {
                    rules.place(block, settings, None, drafts, cx)?;
                }
            } else if instances.contains_key(name) {
                if !is_inherited {
                    cx.notice(&block.path, "no instance inherits from this config, so it has no effect");
                }
            } else {
                let notice_count = cx.notices.len();
                let has_plain_bulkhead = has_plain_bulkhead || plain.instances.contains_key(name);
                let completed = rules.complete(block, settings, has_plain_bulkhead, cx);
                // A base config is most often only that, and need not be a whole policy by itself.
                let completed = if is_inherited {
                    cx.notices.truncate(notice_count);
                    completed.unwrap_or_default()
                } else {
                    cx.notice(
                        &block.path,
                        "no instance inherits from this config, so it serves only its own name",
                    );
                    cx.or_notice(completed).flatten()
                };
                if let Some(settings) = completed {
                    named_configs.push(NamedConfig { module, name, block, settings, is_inherited });
                }
            }
        }
        Ok(named_configs)
    }
}

/// A config that no instance is named after. Resilience4j gives it to a call that is made under its name.
struct NamedConfig<'a> {
    module: Module,
    name: &'a str,
    block: &'a Block,
    settings: Settings,
    is_inherited: bool,
}

fn note_misplaced_value(leaf: &Leaf<'_>, cx: &mut Reader<'_>) {
    if !leaf.is_empty() {
        cx.notice(&leaf.path, &format!("got {} where a map belongs, so it is ignored", leaf.value));
    }
}

fn read_key(
    module: Module,
    block: &mut Block,
    leaf: &Leaf<'_>,
    keys: &[&str],
    cx: &mut Reader<'_>,
) -> Result<(), SettingsError> {
    let Some(first) = keys.first() else {
        note_misplaced_value(leaf, cx);
        return Ok(());
    };
    let is = |name: &str| keys.len() == 1 && same_word(first, name);
    let part = module.part();
    if is("baseConfig") {
        block.set_last(Target::plain(PARENT), leaf, cx)?;
    } else if module == Module::ThreadPool && is("maxThreadPoolSize") {
        block.set_last(Target::plain(POOL_CAP), leaf, cx)?;
    } else if module == Module::ThreadPool && is("coreThreadPoolSize") {
        block.set_by_alias(POOL_CAP, leaf, leaf.value);
    } else if let Some((old, new)) = module.old_names().iter().find(|(old, _)| is(old)) {
        let message =
            format!("Resilience4j 2 ignores this old name; here it sets {new}, unless that is written too");
        cx.notice(&leaf.path, &message);
        block.set_by_alias(&[part.name, new].join("."), leaf, leaf.value);
        if *old == "ringBufferSizeInClosedState" {
            block.set_by_alias("circuitBreaker.minimumNumberOfCalls", leaf, leaf.value);
            block.set_by_alias(
                "circuitBreaker.slidingWindowType",
                leaf,
                &WindowType::CountBased.as_str().into(),
            );
        }
    } else {
        match Target::find(&part, keys) {
            Ok(target) => block.set_last(target, leaf, cx)?,
            Err(unknown) => note_unknown(&part, keys, unknown, &leaf.path, cx),
        }
    }
    Ok(())
}

fn note_unknown(part: &Key, keys: &[&str], unknown: UnknownKey<'_>, path: &str, cx: &mut Reader<'_>) {
    if let Some(why) = keys.first().and_then(|first| differences::not_honoured(first)) {
        cx.notice(path, why);
    } else if is_too_deep(part, keys) {
        cx.notice(
            path,
            "unknown key, ignored; check the indentation, and write a name with dots as \"[a.b]\"",
        );
    } else {
        let mut known: Vec<_> = unknown.keys.iter().map(|key| key.name).collect();
        known.push("baseConfig");
        cx.unknown(path, unknown.word, &known);
    }
}

fn is_too_deep(part: &Key, keys: &[&str]) -> bool {
    matches!(keys, [_, .., last] if same_word(last, "baseConfig") || Target::find(part, &[last]).is_ok())
}

/// What a block without a parent starts from. A breaker's health flags always fall back to `configs.default`.
fn root_settings(module: Module, configs: &Blocks, cx: &mut Reader<'_>) -> Result<Settings, SettingsError> {
    let mut root = module.defaults();
    if let (Some(breaker), Some(default)) = (&mut root.circuit_breaker, configs.get(DEFAULT)) {
        for (key, flag) in [
            ("circuitBreaker.registerHealthIndicator", &mut breaker.register_health_indicator),
            ("circuitBreaker.allowHealthIndicatorToFail", &mut breaker.allow_health_indicator_to_fail),
        ] {
            *flag = default.read(key, &Allowed::Flag, cx)?.unwrap_or(*flag);
        }
    }
    Ok(root)
}

/// The blocks of one module, which choose their parents as Resilience4j 2.4.0 does.
struct ModuleRules<'a> {
    module: Module,
    configs: &'a Blocks,
    root: Settings,
}

impl ModuleRules<'_> {
    /// The config that `baseConfig` names, or else `configs.default` if the block `falls_back` to it.
    fn base(
        &self,
        block: &Block,
        falls_back: bool,
        cx: &mut Reader<'_>,
    ) -> Result<Option<usize>, SettingsError> {
        let Some(name) = block.parent(cx)? else {
            return Ok(if falls_back { self.configs.get_index_of(DEFAULT) } else { None });
        };
        self.configs.get_index_of(&name).map(Some).ok_or_else(|| block.no_such_parent(&name, self.configs))
    }

    /// Checks a block's final settings, and sizes a thread pool. Gives `None` for a pool that is ignored.
    fn complete(
        &self,
        block: &Block,
        mut settings: Settings,
        has_plain_bulkhead: bool,
        cx: &mut Reader<'_>,
    ) -> Result<Option<Settings>, SettingsError> {
        if self.module == Module::ThreadPool
            && let Some(pool) = &mut settings.bulkhead
        {
            if has_plain_bulkhead {
                cx.notice(&block.path, "is ignored, because this name also has a plain bulkhead");
                return Ok(None);
            }
            let mut source = "its size";
            if pool.max_concurrent_calls == 0 {
                pool.max_concurrent_calls = Bulkhead::new().max_concurrent_calls;
                source = "no size is written";
            }
            let cap = pool.max_concurrent_calls;
            let message = format!(
                "a thread pool becomes a cap of {cap} concurrent calls ({source}) with a bounded queue"
            );
            cx.notice(&block.path, &message);
        }
        block.check(&settings)?;
        Ok(Some(settings))
    }

    /// Adds a block's part to the policy called `name`, or else to the undeclared one.
    fn place(
        &self,
        block: &Block,
        settings: Settings,
        name: Option<&str>,
        drafts: &mut Drafts,
        cx: &mut Reader<'_>,
    ) -> Result<(), SettingsError> {
        drafts.note_origin(name.unwrap_or_default(), self.module.part().name, &block.path);
        let policy = match name {
            Some(name) => {
                names::get_or_add(&mut drafts.declared, name).map_err(|error| error.under(&block.path))?
            }
            None => drafts.undeclared.get_or_insert_default(),
        };
        if self.module.transfer(settings, policy) {
            cx.notice(&block.path, "replaces the same part of this name under \"hystrix\"");
        }
        Ok(())
    }
}

impl Inheritance for ModuleRules<'_> {
    fn parent(&self, name: &str, block: &Block, cx: &mut Reader<'_>) -> Result<Parent<'_>, SettingsError> {
        let base = self.base(block, self.module != Module::Breaker && name != DEFAULT, cx)?;
        Ok(base.map_or(Parent::Root(&self.root), Parent::Sibling))
    }

    fn apply(
        &self,
        block: &Block,
        parent: &Settings,
        cx: &mut Reader<'_>,
    ) -> Result<Settings, SettingsError> {
        let mut settings = block.apply_to(parent, cx)?;
        // A pool can grow beyond its core size, so a core size never lowers an inherited size.
        if let (Some(pool), Some(inherited)) = (&mut settings.bulkhead, &parent.bulkhead)
            && self.module == Module::ThreadPool
            && block.get(POOL_CAP).is_some_and(|entry| entry.is_alias)
        {
            pool.max_concurrent_calls = pool.max_concurrent_calls.max(inherited.max_concurrent_calls);
        }
        differences::note(block, parent, &settings, cx);
        Ok(settings)
    }
}
