<mujoco model="pup">
  <compiler angle="radian"/>
  <option timestep="0.002" integrator="implicitfast"/>

  <default>
    <joint axis="0 1 0" armature="0.01" damping="0.1" frictionloss="0.1"/>
    <geom type="capsule" rgba="0.25 0.27 0.3 1"/>
    <motor ctrlrange="-18 18"/>
    <default class="hip">
      <joint axis="1 0 0" range="-0.7 0.7"/>
    </default>
    <default class="motor">
      <geom type="cylinder" size="0.035" mass="0.5"/>
    </default>
    <default class="thigh">
      <joint range="-0.8 2.4"/>
      <geom fromto="0 0 0 0 0 -0.18" size="0.018" mass="0.45" rgba="0.9 0.9 0.88 1"/>
    </default>
    <default class="shank">
      <joint range="-2.6 -0.4"/>
      <geom fromto="0 0 0 0 0 -0.17" size="0.011" mass="0.12"/>
    </default>
    <default class="foot">
      <geom type="sphere" pos="0 0 -0.18" size="0.022" mass="0.04" rgba="0.1 0.1 0.1 1"/>
    </default>
  </default>

  <worldbody>
    <body name="trunk" pos="0 0 0.4">
      <freejoint/>
      <geom type="box" size="0.19 0.05 0.04" mass="4.2" rgba="0.95 0.55 0.12 1"/>
      <geom type="box" pos="0.215 0 0.025" size="0.035 0.04 0.028" mass="0.3"/>
      <body name="front_left_hip" pos="0.16 0.055 0">
        <joint name="front_left_hip" class="hip"/>
        <geom class="motor" fromto="0 0 0 0 0.04 0"/>
        <body name="front_left_thigh" pos="0 0.06 0">
          <joint name="front_left_thigh" class="thigh"/>
          <geom class="thigh"/>
          <body name="front_left_shank" pos="0 0 -0.18">
            <joint name="front_left_knee" class="shank"/>
            <geom class="shank"/>
            <geom name="front_left_foot" class="foot"/>
          </body>
        </body>
      </body>
      <body name="front_right_hip" pos="0.16 -0.055 0">
        <joint name="front_right_hip" class="hip"/>
        <geom class="motor" fromto="0 0 0 0 -0.04 0"/>
        <body name="front_right_thigh" pos="0 -0.06 0">
          <joint name="front_right_thigh" class="thigh"/>
          <geom class="thigh"/>
          <body name="front_right_shank" pos="0 0 -0.18">
            <joint name="front_right_knee" class="shank"/>
            <geom class="shank"/>
            <geom name="front_right_foot" class="foot"/>
          </body>
        </body>
      </body>
      <body name="hind_left_hip" pos="-0.16 0.055 0">
        <joint name="hind_left_hip" class="hip"/>
        <geom class="motor" fromto="0 0 0 0 0.04 0"/>
        <body name="hind_left_thigh" pos="0 0.06 0">
          <joint name="hind_left_thigh" class="thigh"/>
          <geom class="thigh"/>
          <body name="hind_left_shank" pos="0 0 -0.18">
            <joint name="hind_left_knee" class="shank"/>
            <geom class="shank"/>
            <geom name="hind_left_foot" class="foot"/>
          </body>
        </body>
      </body>
      <body name="hind_right_hip" pos="-0.16 -0.055 0">
        <joint name="hind_right_hip" class="hip"/>
        <geom class="motor" fromto="0 0 0 0 -0.04 0"/>
        <body name="hind_right_thigh" pos="0 -0.06 0">
          <joint name="hind_right_thigh" class="thigh"/>
          <geom class="thigh"/>
          <body name="hind_right_shank" pos="0 0 -0.18">
            <joint name="hind_right_knee" class="shank"/>
            <geom class="shank"/>
            <geom name="hind_right_foot" class="foot"/>
          </body>
        </body>
      </body>
    </body>
  </worldbody>

  <actuator>
    <motor name="front_left_hip" joint="front_left_hip"/>
    <motor name="front_left_thigh" joint="front_left_thigh"/>
    <motor name="front_left_knee" joint="front_left_knee"/>
    <motor name="front_right_hip" joint="front_right_hip"/>
    <motor name="front_right_thigh" joint="front_right_thigh"/>
    <motor name="front_right_knee" joint="front_right_knee"/>
    <motor name="hind_left_hip" joint="hind_left_hip"/>
    <motor name="hind_left_thigh" joint="hind_left_thigh"/>
    <motor name="hind_left_knee" joint="hind_left_knee"/>
    <motor name="hind_right_hip" joint="hind_right_hip"/>
    <motor name="hind_right_thigh" joint="hind_right_thigh"/>
    <motor name="hind_right_knee" joint="hind_right_knee"/>
  </actuator>

  <keyframe>
    <key name="home" qpos="0 0 0.273 1 0 0 0  0 0.8 -1.6  0 0.8 -1.6  0 0.8 -1.6  0 0.8 -1.6"/>
  </keyframe>
</mujoco>
