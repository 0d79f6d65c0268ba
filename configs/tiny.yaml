ml: {epochs: 1}
