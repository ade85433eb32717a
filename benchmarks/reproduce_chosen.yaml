# Written by `python -m benchmarks.reproduce_search`, from validation scores.
citeseer:
  gbp:
    no graph: {graph.self_loops: one, propagate.hops: 0, propagate.keep: splits, propagate.method: plain, propagate.normalize: l1,
      propagate.r: 0.4, train.alpha: 1.0, train.batch_norm: true, train.batch_size: 64, train.epochs: 1000, train.lr: 0.01,
      train.model: gbp, train.patience: 20, train.standardize: false, train.weight_decay: 0.2}
    npa: {graph.self_loops: one, propagate.hops: 20, propagate.keep: splits, propagate.method: npa, propagate.normalize: l1,
      propagate.r: 0.4, propagate.sigma: auto, propagate.temperature: 5, train.alpha: 0.075, train.batch_norm: true,
      train.batch_size: 64, train.epochs: 1000, train.lr: 0.01, train.model: gbp, train.patience: 20, train.standardize: false,
      train.weight_decay: 0.2}
    plain: {graph.self_loops: none, propagate.hops: 20, propagate.keep: splits, propagate.method: plain, propagate.normalize: l1,
      propagate.r: 0.4, train.alpha: 0.15, train.batch_norm: true, train.batch_size: 64, train.epochs: 1000, train.lr: 0.01,
      train.model: gbp, train.patience: 20, train.standardize: false, train.weight_decay: 0.2}
    plain at NPA's depth: {graph.self_loops: one, propagate.hops: 20, propagate.keep: splits, propagate.method: plain,
      propagate.normalize: l1, propagate.r: 0.4, train.alpha: 0.075, train.batch_norm: true, train.batch_size: 64,
      train.epochs: 1000, train.lr: 0.01, train.model: gbp, train.patience: 20, train.standardize: false, train.weight_decay: 0.2}
  nafs:
    no graph: {propagate.hops: 0, propagate.keep: splits, propagate.method: plain, propagate.normalize: l1, train.batch_size: full,
      train.epochs: 150, train.lr: 0.2, train.model: sgc, train.select: last, train.standardize: false, train.weight_decay: 0.0005}
    npa: {propagate.hops: 24, propagate.keep: splits, propagate.method: npa, propagate.normalize: l1, propagate.sigma: 1.1,
      propagate.temperature: 5, train.batch_size: full, train.epochs: 150, train.lr: 0.2, train.model: nafs, train.select: last,
      train.standardize: false, train.weight_decay: 0.0001}
    plain: {propagate.hops: 8, propagate.keep: splits, propagate.method: plain, propagate.normalize: l1, train.batch_size: full,
      train.epochs: 150, train.lr: 0.2, train.model: nafs, train.select: last, train.standardize: false, train.weight_decay: 0.0001}
    plain at NPA's depth: {propagate.hops: 24, propagate.keep: splits, propagate.method: plain, propagate.normalize: l1,
      train.batch_size: full, train.epochs: 150, train.lr: 0.2, train.model: nafs, train.select: last, train.standardize: false,
      train.weight_decay: 5.0e-05}
  s2gc:
    no graph: {propagate.hops: 0, propagate.keep: splits, propagate.method: plain, propagate.normalize: l1, train.batch_size: full,
      train.epochs: 150, train.lr: 0.2, train.model: sgc, train.select: last, train.standardize: false, train.weight_decay: 0.0005}
    npa: {propagate.hops: 24, propagate.keep: splits, propagate.method: npa, propagate.normalize: l1, propagate.sigma: 1.1,
      propagate.temperature: 5, train.alpha: 0.05, train.batch_size: full, train.epochs: 150, train.lr: 0.2, train.model: s2gc,
      train.select: last, train.standardize: false, train.weight_decay: 0.0001}
    plain: {propagate.hops: 16, propagate.keep: splits, propagate.method: plain, propagate.normalize: l1, train.alpha: 0.05,
      train.batch_size: full, train.epochs: 150, train.lr: 0.2, train.model: s2gc, train.select: last, train.standardize: false,
      train.weight_decay: 0.0001}
    plain at NPA's depth: {propagate.hops: 24, propagate.keep: splits, propagate.method: plain, propagate.normalize: l1,
      train.alpha: 0.05, train.batch_size: full, train.epochs: 150, train.lr: 0.2, train.model: s2gc, train.select: last,
      train.standardize: false, train.weight_decay: 5.0e-05}
  sgc:
    no graph: {propagate.hops: 0, propagate.keep: splits, propagate.method: plain, propagate.normalize: l1, train.batch_size: full,
      train.epochs: 150, train.lr: 0.2, train.model: sgc, train.select: last, train.standardize: false, train.weight_decay: 0.0005}
    npa: {propagate.hops: 8, propagate.keep: splits, propagate.method: npa, propagate.normalize: l1, propagate.sigma: 1.1,
      propagate.temperature: 5, train.batch_size: full, train.epochs: 150, train.lr: 0.2, train.model: sgc, train.select: last,
      train.standardize: false, train.weight_decay: 0.0002}
    plain: {propagate.hops: 2, propagate.keep: splits, propagate.method: plain, propagate.normalize: l1, train.batch_size: full,
      train.epochs: 150, train.lr: 0.2, train.model: sgc, train.select: last, train.standardize: false, train.weight_decay: 2.355e-05}
    plain at NPA's depth: {propagate.hops: 8, propagate.keep: splits, propagate.method: plain, propagate.normalize: l1,
      train.batch_size: full, train.epochs: 150, train.lr: 0.2, train.model: sgc, train.select: last, train.standardize: false,
      train.weight_decay: 0.0002}
  sign:
    no graph: {propagate.hops: 0, propagate.keep: splits, propagate.method: plain, propagate.normalize: l1, train.batch_size: full,
      train.dropout: 0.5, train.epochs: 100, train.hidden: 32, train.hop_layers: 0, train.input_dropout: 0.5, train.lr: 0.05,
      train.model: sign, train.patience: 30, train.standardize: false, train.weight_decay: 0.005}
    npa: {propagate.hops: 16, propagate.keep: splits, propagate.method: npa, propagate.normalize: l1, propagate.sigma: 2.2,
      propagate.temperature: 5, train.batch_size: full, train.dropout: 0.5, train.epochs: 100, train.hidden: 32,
      train.hop_layers: 0, train.input_dropout: 0.5, train.lr: 0.05, train.model: sign, train.patience: 30, train.standardize: false,
      train.weight_decay: 0.005}
    plain: {propagate.hops: 8, propagate.keep: splits, propagate.method: plain, propagate.normalize: l1, train.batch_size: full,
      train.dropout: 0.5, train.epochs: 100, train.hidden: 32, train.hop_layers: 0, train.input_dropout: 0.5, train.lr: 0.05,
      train.model: sign, train.patience: 30, train.standardize: false, train.weight_decay: 0.005}
    plain at NPA's depth: {propagate.hops: 16, propagate.keep: splits, propagate.method: plain, propagate.normalize: l1,
      train.batch_size: full, train.dropout: 0.5, train.epochs: 100, train.hidden: 32, train.hop_layers: 0, train.input_dropout: 0.5,
      train.lr: 0.05, train.model: sign, train.patience: 30, train.standardize: false, train.weight_decay: 0.005}
cora:
  gbp:
    no graph: {graph.self_loops: one, propagate.hops: 0, propagate.keep: splits, propagate.method: plain, propagate.normalize: none,
      propagate.r: 0.5, train.alpha: 1.0, train.batch_norm: false, train.batch_size: 16, train.epochs: 1000, train.lr: 0.01,
      train.model: gbp, train.patience: 40, train.standardize: false, train.weight_decay: 0.0005}
    npa: {graph.self_loops: one, propagate.hops: 30, propagate.keep: splits, propagate.method: npa, propagate.normalize: none,
      propagate.r: 0.5, propagate.sigma: auto, propagate.temperature: 10, train.alpha: 0.05, train.batch_norm: false,
      train.batch_size: 16, train.epochs: 1000, train.lr: 0.01, train.model: gbp, train.patience: 40, train.standardize: false,
      train.weight_decay: 0.0005}
    plain: {graph.self_loops: none, propagate.hops: 30, propagate.keep: splits, propagate.method: plain, propagate.normalize: none,
      propagate.r: 0.5, train.alpha: 0.1, train.batch_norm: false, train.batch_size: 16, train.epochs: 1000, train.lr: 0.01,
      train.model: gbp, train.patience: 40, train.standardize: false, train.weight_decay: 0.0005}
    plain at NPA's depth: {graph.self_loops: one, propagate.hops: 30, propagate.keep: splits, propagate.method: plain,
      propagate.normalize: none, propagate.r: 0.5, train.alpha: 0.05, train.batch_norm: false, train.batch_size: 16,
      train.epochs: 1000, train.lr: 0.01, train.model: gbp, train.patience: 40, train.standardize: false, train.weight_decay: 0.0005}
  nafs:
    no graph: {propagate.hops: 0, propagate.keep: splits, propagate.method: plain, propagate.normalize: l1, train.batch_size: full,
      train.epochs: 100, train.lr: 0.2, train.model: sgc, train.select: last, train.standardize: false, train.weight_decay: 0.0001}
    npa: {propagate.hops: 32, propagate.keep: splits, propagate.method: npa, propagate.normalize: l1, propagate.sigma: 0.9,
      propagate.temperature: 10, train.batch_size: full, train.epochs: 100, train.lr: 0.2, train.model: nafs, train.select: last,
      train.standardize: false, train.weight_decay: 2.0e-05}
    plain: {propagate.hops: 16, propagate.keep: splits, propagate.method: plain, propagate.normalize: l1, train.batch_size: full,
      train.epochs: 100, train.lr: 0.2, train.model: nafs, train.select: last, train.standardize: false, train.weight_decay: 1.0e-05}
    plain at NPA's depth: {propagate.hops: 32, propagate.keep: splits, propagate.method: plain, propagate.normalize: l1,
      train.batch_size: full, train.epochs: 100, train.lr: 0.2, train.model: nafs, train.select: last, train.standardize: false,
      train.weight_decay: 2.0e-06}
  s2gc:
    no graph: {propagate.hops: 0, propagate.keep: splits, propagate.method: plain, propagate.normalize: l1, train.batch_size: full,
      train.epochs: 100, train.lr: 0.2, train.model: sgc, train.select: last, train.standardize: false, train.weight_decay: 0.0001}
    npa: {propagate.hops: 24, propagate.keep: splits, propagate.method: npa, propagate.normalize: l1, propagate.sigma: 0.9,
      propagate.temperature: 10, train.alpha: 0.05, train.batch_size: full, train.epochs: 100, train.lr: 0.2, train.model: s2gc,
      train.select: last, train.standardize: false, train.weight_decay: 1.0e-05}
    plain: {propagate.hops: 16, propagate.keep: splits, propagate.method: plain, propagate.normalize: l1, train.alpha: 0.05,
      train.batch_size: full, train.epochs: 100, train.lr: 0.2, train.model: s2gc, train.select: last, train.standardize: false,
      train.weight_decay: 1.0e-05}
    plain at NPA's depth: {propagate.hops: 24, propagate.keep: splits, propagate.method: plain, propagate.normalize: l1,
      train.alpha: 0.05, train.batch_size: full, train.epochs: 100, train.lr: 0.2, train.model: s2gc, train.select: last,
      train.standardize: false, train.weight_decay: 1.0e-05}
  sgc:
    no graph: {propagate.hops: 0, propagate.keep: splits, propagate.method: plain, propagate.normalize: l1, train.batch_size: full,
      train.epochs: 100, train.lr: 0.2, train.model: sgc, train.select: last, train.standardize: false, train.weight_decay: 0.0001}
    npa: {propagate.hops: 10, propagate.keep: splits, propagate.method: npa, propagate.normalize: l1, propagate.sigma: 0.9,
      propagate.temperature: 10, train.batch_size: full, train.epochs: 100, train.lr: 0.2, train.model: sgc, train.select: last,
      train.standardize: false, train.weight_decay: 2.0e-05}
    plain: {propagate.hops: 2, propagate.keep: splits, propagate.method: plain, propagate.normalize: l1, train.batch_size: full,
      train.epochs: 100, train.lr: 0.2, train.model: sgc, train.select: last, train.standardize: false, train.weight_decay: 1.303e-05}
    plain at NPA's depth: {propagate.hops: 10, propagate.keep: splits, propagate.method: plain, propagate.normalize: l1,
      train.batch_size: full, train.epochs: 100, train.lr: 0.2, train.model: sgc, train.select: last, train.standardize: false,
      train.weight_decay: 5.0e-06}
  sign:
    no graph: {propagate.hops: 0, propagate.keep: splits, propagate.method: plain, propagate.normalize: l1, train.batch_size: full,
      train.dropout: 0.5, train.epochs: 100, train.hidden: 32, train.hop_layers: 0, train.input_dropout: 0.5, train.lr: 0.05,
      train.model: sign, train.patience: 30, train.standardize: false, train.weight_decay: 0.005}
    npa: {propagate.hops: 16, propagate.keep: splits, propagate.method: npa, propagate.normalize: l1, propagate.sigma: 1.8,
      propagate.temperature: 10, train.batch_size: full, train.dropout: 0.5, train.epochs: 100, train.hidden: 32,
      train.hop_layers: 0, train.input_dropout: 0.5, train.lr: 0.05, train.model: sign, train.patience: 30, train.standardize: false,
      train.weight_decay: 0.005}
    plain: {propagate.hops: 8, propagate.keep: splits, propagate.method: plain, propagate.normalize: l1, train.batch_size: full,
      train.dropout: 0.5, train.epochs: 100, train.hidden: 32, train.hop_layers: 0, train.input_dropout: 0.5, train.lr: 0.05,
      train.model: sign, train.patience: 30, train.standardize: false, train.weight_decay: 0.002}
    plain at NPA's depth: {propagate.hops: 16, propagate.keep: splits, propagate.method: plain, propagate.normalize: l1,
      train.batch_size: full, train.dropout: 0.5, train.epochs: 100, train.hidden: 32, train.hop_layers: 0, train.input_dropout: 0.5,
      train.lr: 0.05, train.model: sign, train.patience: 30, train.standardize: false, train.weight_decay: 0.005}
cornell:
  sgc:
    no graph: {propagate.hops: 0, propagate.method: plain}
    npa: {propagate.hops: 1, propagate.method: npa, propagate.sigma: auto, propagate.temperature: 10}
    plain: {propagate.hops: 2, propagate.method: plain}
    plain at NPA's depth: {propagate.hops: 1, propagate.method: plain}
cornell-2020:
  sgc:
    no graph: {propagate.hops: 0, propagate.method: plain}
    npa: {propagate.hops: 1, propagate.method: npa, propagate.sigma: auto, propagate.temperature: 10}
    plain: {propagate.hops: 2, propagate.method: plain, propagate.normalize: l1, train.batch_size: full, train.epochs: 100,
      train.lr: 0.2, train.patience: 0, train.standardize: false, train.weight_decay: 1.0e-05}
    plain at NPA's depth: {propagate.hops: 1, propagate.method: plain}
film:
  sgc:
    no graph: {propagate.hops: 0, propagate.method: plain, propagate.normalize: l1, train.batch_size: full, train.epochs: 100,
      train.lr: 0.2, train.patience: 0, train.standardize: false, train.weight_decay: 0.0001}
    npa: {propagate.hops: 1, propagate.method: npa, propagate.normalize: l1, propagate.sigma: 0.1, propagate.temperature: 1,
      train.batch_size: full, train.epochs: 100, train.lr: 0.2, train.patience: 0, train.standardize: false, train.weight_decay: 0.0001}
    plain: {propagate.hops: 2, propagate.method: plain, propagate.normalize: l1, train.batch_size: full, train.epochs: 100,
      train.lr: 0.2, train.patience: 0, train.standardize: false, train.weight_decay: 1.0e-05}
    plain at NPA's depth: {propagate.hops: 1, propagate.method: plain, propagate.normalize: l1, train.batch_size: full,
      train.epochs: 100, train.lr: 0.2, train.patience: 0, train.standardize: false, train.weight_decay: 0.0001}
pubmed:
  sgc:
    no graph: {propagate.hops: 0, propagate.keep: splits, propagate.method: plain, propagate.normalize: l1, train.batch_size: full,
      train.epochs: 100, train.lr: 0.2, train.model: sgc, train.select: last, train.standardize: false, train.weight_decay: 0.0001}
    npa: {propagate.hops: 14, propagate.keep: splits, propagate.method: npa, propagate.normalize: l1, propagate.sigma: 2.2,
      propagate.temperature: 20, train.batch_size: full, train.epochs: 100, train.lr: 0.2, train.model: sgc, train.select: last,
      train.standardize: false, train.weight_decay: 1.0e-05}
    plain: {propagate.hops: 2, propagate.keep: splits, propagate.method: plain, propagate.normalize: l1, train.batch_size: full,
      train.epochs: 100, train.lr: 0.2, train.model: sgc, train.select: last, train.standardize: false, train.weight_decay: 7.404e-05}
    plain at NPA's depth: {propagate.hops: 14, propagate.keep: splits, propagate.method: plain, propagate.normalize: l1,
      train.batch_size: full, train.epochs: 100, train.lr: 0.2, train.model: sgc, train.select: last, train.standardize: false,
      train.weight_decay: 2.0e-06}
texas:
  sgc:
    no graph: {propagate.hops: 0, propagate.method: plain}
    npa: {propagate.hops: 1, propagate.method: npa, propagate.sigma: auto, propagate.temperature: 10}
    plain: {propagate.hops: 2, propagate.method: plain, propagate.normalize: l1, train.batch_size: full, train.epochs: 100,
      train.lr: 0.2, train.patience: 0, train.standardize: false, train.weight_decay: 1.0e-05}
    plain at NPA's depth: {propagate.hops: 1, propagate.method: plain}
wisconsin:
  sgc:
    no graph: {propagate.hops: 0, propagate.method: plain}
    npa: {propagate.hops: 3, propagate.method: npa, propagate.sigma: auto, propagate.temperature: 10}
    plain: {propagate.hops: 2, propagate.method: plain, propagate.normalize: l1, train.batch_size: full, train.epochs: 100,
      train.lr: 0.2, train.patience: 0, train.standardize: false, train.weight_decay: 1.0e-05}
    plain at NPA's depth: {propagate.hops: 3, propagate.method: plain}
