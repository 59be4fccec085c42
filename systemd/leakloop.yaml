# The service's bench, and the defaults of every campaign that it runs. After a change:
#   systemctl restart leakloop
# /usr/share/leakloop/configs/picoscope.yaml shows a real bench.
bench:
  kind: sim
