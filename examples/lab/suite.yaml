base: small
seeds: 3
reference: ours
metrics: [lab.metric:from_source]
variants:
  ours: {}
  convolutional: {model.encoder: lab.encoder:Convolutional, model.encoder_args.layers: 3}
  ranking: {rl.objective: lab.objective:Ranking, rl.objective_args.margin: 0.1}
